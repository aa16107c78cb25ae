//! The open events of every CPU, and the account of what they lost.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    time::Duration,
};

use memsrc_common::{Level, Op};

use super::program::Loaded;
use crate::{
    diagnosis,
    error::{Context, Error, Kind, Result},
    host::{CpuList, Host},
    pmu::{Counter, Event, Group, Plan, Program, Reading, Ring},
    profile::{Lost, Source},
    text::explain,
};

/// One sampled event on one CPU.
struct Open {
    cpu: u32,
    program: Option<Program>,
    counter: Counter,
    leader: Option<Counter>,
    /// Software events are never multiplexed, and not throttled at a fixed period.
    ring: Option<Ring>,
    reading: Reading,
    /// Its clock stood still between two readings. The kernel does that to the events of a CPU
    /// that goes offline, and never revives them.
    dead: bool,
    /// It was on the PMU between those two readings.
    ran: bool,
    /// The hardware has dropped a sample since it was started.
    collided: bool,
}

/// Sums over events.
#[derive(Clone, Copy, Default)]
struct Account {
    /// Whole periods counted, each of which should have run the program.
    periods: u64,
    enabled: u128,
    running: u128,
    throttled: u64,
    dropped: u64,
}

impl Account {
    fn with(mut self, reading: Reading, period: Option<u64>) -> Self {
        self.periods += period.map_or(0, |period| reading.count / period);
        self.enabled += u128::from(reading.enabled);
        self.running += u128::from(reading.running);
        self.dropped += reading.lost;
        self
    }
}

pub struct Cpus {
    open: Vec<Open>,
    /// The notices of all events, and the last readings of those that are closed.
    account: Account,
    period: Option<u64>,
    /// The online CPUs that events have been tried on.
    tried: CpuList,
    late: BTreeSet<u32>,
    gaps: BTreeSet<String>,
}

impl Cpus {
    /// Opens and starts all of `plan` that works, which must be something.
    pub fn open(host: &Host, plan: &Plan, online: &CpuList, program: &mut Loaded) -> Result<Self> {
        let mut cpus = Self {
            open: Vec::new(),
            account: Account::default(),
            period: plan.sampling.period(),
            tried: online.clone(),
            late: BTreeSet::new(),
            gaps: BTreeSet::new(),
        };
        let refusal = cpus.open_new(host, plan, program)?;
        // Without one of its counters, a run would show that one as 0.
        if cpus.open.is_empty() || refusal.is_some() && plan.sampling.source == Source::Counters {
            return Err(refusal.unwrap_or_else(|| Kind::Unsupported.because(plan.gaps.join(" "))));
        }
        Ok(cpus)
    }

    /// Opens events on the CPUs that have come online. A failure is noted and ends nothing.
    pub fn extend(&mut self, host: &Host, plan: Result<Plan>, new: &CpuList, program: &mut Loaded) {
        let before = self.open.len();
        if let Err(error) = plan.and_then(|plan| self.open_new(host, &plan, program)) {
            self.gaps.insert(format!("Nothing is sampled on {}: {error}.", new.phrase()));
        }
        let opened: CpuList = self.open[before..].iter().map(|open| open.cpu).collect();
        if !opened.is_empty() {
            log::info!("now sampling {}", opened.phrase());
        }
        self.late.extend(opened.iter());
    }

    /// Returns one of the refusals that cost only some events; any other is an error.
    fn open_new(
        &mut self,
        host: &Host,
        plan: &Plan,
        program: &mut Loaded,
    ) -> Result<Option<Error>> {
        let mut new = Vec::new();
        let mut refused = BTreeMap::<String, (Error, BTreeSet<u32>)>::new();
        for (group, entry_point) in
            plan.groups.iter().filter_map(|group| Some((group, group.program?)))
        {
            let program = program.entry_point(host, entry_point)?;
            for cpu in group.cpus.iter() {
                let opened = Open::new(host, plan, group, cpu).and_then(|open| {
                    open.counter.attach(program).cannot("attach the program to an event")?;
                    Ok(open)
                });
                match opened {
                    Ok(open) => new.push(open),
                    Err(error) if error.kind == Kind::Unsupported => {
                        let entry = refused.entry(error.cause.clone());
                        entry.or_insert((error, BTreeSet::new())).1.insert(cpu);
                    }
                    Err(error) => return Err(error),
                }
            }
        }
        new.iter().try_for_each(|open| open.each(Counter::enable)).cannot("start an event")?;
        self.open.append(&mut new);
        self.gaps.extend(plan.gaps.iter().cloned());
        for (error, cpus) in refused.values() {
            let cpus: CpuList = cpus.iter().copied().collect();
            self.gaps.insert(format!("Samples are missing on {}: {error}.", cpus.phrase()));
        }
        Ok(refused.into_values().next().map(|(error, _)| error))
    }

    pub fn read(&mut self) -> Result<()> {
        for open in &mut self.open {
            let reading = open.counter.read().cannot("read an event")?;
            open.dead = reading.enabled == open.reading.enabled;
            open.ran = reading.running != open.reading.running;
            open.reading = reading;
            let notices = open.ring.as_mut().map(Ring::notices).unwrap_or_default();
            self.account.throttled += notices.throttled;
            self.account.dropped += notices.dropped;
            open.collided |= notices.dropped > 0;
        }
        Ok(())
    }

    /// Before Skylake, a dropped sample leaves its counter unarmed. The tick restarts only the
    /// events that have a frequency.
    pub fn restart_stalled(&mut self) -> Result<()> {
        for open in self.open.iter_mut().filter(|open| open.collided && self.period.is_some()) {
            open.collided = false;
            open.counter
                .disable()
                .and_then(|()| open.counter.enable())
                .cannot("restart an event")?;
        }
        Ok(())
    }

    /// Closes all events of the CPUs where the last reading found one dead.
    pub fn close_dead(&mut self) {
        let dead: CpuList =
            self.open.iter().filter(|open| open.dead).map(|open| open.cpu).collect();
        for open in self.open.extract_if(.., |open| dead.contains(open.cpu)) {
            self.account = self.account.with(open.reading, self.period);
        }
        self.tried = self.tried.filter(|cpu| !dead.contains(cpu));
    }

    /// Makes every CPU without events a newcomer: it may have refused them while it came or went.
    pub fn forget_failures(&mut self) {
        self.tried = self.open.iter().map(|open| open.cpu).collect();
    }

    /// The `online` CPUs that have not been tried since they came. From now on they have.
    pub fn newcomers(&mut self, online: &CpuList) -> CpuList {
        let new = online.filter(|cpu| !self.tried.contains(cpu));
        // A CPU that has just gone stays until its events are found dead and closed.
        self.tried = online.iter().chain(self.open.iter().map(|open| open.cpu)).collect();
        new
    }

    /// Whether any event has had to yield the PMU.
    pub fn took_turns(&self) -> bool {
        self.open.iter().any(|open| open.reading.running < open.reading.enabled)
    }

    /// By how much that has made such samples fall short.
    pub fn scale(&self, op: Op, level: Level) -> f64 {
        let readings = self
            .open
            .iter()
            .filter(|open| open.program.is_some_and(|program| program.counts(op, level)));
        let (enabled, running) =
            readings.fold((0.0, 0.0), |(enabled, running), Open { reading, .. }| {
                (enabled + reading.enabled as f64, running + reading.running as f64)
            });
        if running > 0.0 { enabled / running } else { 1.0 }
    }

    /// Whether there are counters, and none has counted anything in all the time that they ran.
    pub fn are_mute(&self) -> bool {
        let mut counters = self
            .open
            .iter()
            .filter(|open| matches!(open.program, Some(Program::Counter(..))))
            .map(|open| open.reading);
        counters.clone().any(|reading| reading.running > 0)
            && counters.all(|reading| reading.count == 0)
    }

    /// How many have an event that ran.
    pub fn running(&self) -> usize {
        self.open.iter().filter(|open| open.ran).map(|open| open.cpu).collect::<CpuList>().len()
    }

    pub fn disable(&self) -> Result<()> {
        self.open.iter().try_for_each(|open| open.each(Counter::disable)).cannot("stop an event")
    }

    /// The losses up to the last reading. `runs` must have been read after it, so that a sample
    /// in between cannot pass for a skipped one.
    pub fn lost(&self, runs: u64) -> Lost {
        let sum =
            self.open.iter().fold(self.account, |sum, open| sum.with(open.reading, self.period));
        let lost = Lost {
            skipped: self.period.map(|_| sum.periods.saturating_sub(runs + sum.dropped)),
            throttled: sum.throttled,
            dropped: sum.dropped,
            time_enabled: Duration::from_nanos_u128(sum.enabled),
            time_off: Duration::from_nanos_u128(sum.enabled.saturating_sub(sum.running)),
            ..Lost::default()
        };
        Lost { multiplexed: Some(lost.share_off()), ..lost }
    }

    pub fn notes(&self) -> Vec<String> {
        let late: CpuList = self.late.iter().copied().collect();
        let late = (!late.is_empty()).then(|| {
            format!("Sampling began a moment after {} came online during the run.", late.phrase())
        });
        let mute = self.are_mute().then(|| explain(&diagnosis::mute_counters()));
        self.gaps.iter().cloned().chain(late).chain(mute).collect()
    }
}

impl Open {
    fn new(host: &Host, plan: &Plan, group: &Group, cpu: u32) -> Result<Self> {
        let refused = |event: &Event, error| diagnosis::event_refused(host, &event.name, &error);
        let open = |event: &Event, leader: Option<&Counter>| {
            Counter::open(event, cpu, leader).map_err(|error| refused(event, error))
        };
        let leader = group.leader.as_ref().map(|event| open(event, None)).transpose()?;
        let counter = open(&group.event, leader.as_ref())?;
        let exact = plan.sampling.source == Source::Faults && plan.sampling.period().is_some();
        let ring = (!exact).then(|| Ring::map(&counter)).transpose();
        let ring = ring.cannot("map an event's ring buffer").map_err(diagnosis::ring_too_large)?;
        // Newer kernels throttle a group as a whole, and report that for its leader alone.
        if let Some(leader) = &leader {
            leader.share_ring(&counter).cannot("share an event's ring buffer")?;
        }
        Ok(Self {
            cpu,
            program: group.program,
            counter,
            leader,
            ring,
            reading: Reading::default(),
            dead: false,
            ran: true,
            collided: false,
        })
    }

    fn each(&self, act: fn(&Counter) -> io::Result<()>) -> io::Result<()> {
        std::iter::once(&self.counter).chain(&self.leader).try_for_each(act)
    }
}
