//! The live sampler: the kernel program, its events on every CPU, and the draining of its tables.

mod cpus;
mod grace;
mod hotplug;
mod layout;
mod limits;
mod options;
mod program;
mod sideband;
mod spots;
mod tables;
mod tracer;
mod watch;

use std::{future::pending, rc::Rc, time::Duration};

use cpus::Cpus;
use hotplug::Hotplug;
pub use limits::Limits;
use memsrc_common::spots::Focus;
pub use options::{Options, Pace};
use program::Loaded;
use spots::Spots;
use tokio::time::{Instant, sleep, sleep_until};
use tracer::Tracer;
use watch::Watch;

use crate::{
    diagnosis,
    error::{Error, Kind, Result},
    host::{CpuList, Host},
    names::Cgroups,
    pmu::{Plan, Pmu},
    profile::{Interest, Lost, Machine, Run, Sampling, Sink, Source},
    sites::Sites,
};

/// The time between drains when the tables are full, and before the first.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
const FIRST_INTERVAL: Duration = Duration::from_millis(250);
/// How soon a new mapping is seen, by when its process may be gone.
const MAPPING_INTERVAL: Duration = Duration::from_millis(10);
/// Drains are timed to find the tables about this full.
const TARGET_FILL: f64 = 0.4;

/// Samples from its start until it is stopped or dropped. All that it holds in the kernel hangs
/// on descriptors, so nothing outlives the process.
pub struct Sampler {
    host: Host,
    machine: Rc<Machine>,
    options: Options,
    sampling: Sampling,
    fallback: Option<Error>,
    cpus: Cpus,
    program: Loaded,
    hotplug: Hotplug,
    watch: Option<Watch>,
    spots: Option<Spots>,
    /// For SPE, in place of the events of `cpus` and the kernel's tables.
    tracer: Option<Tracer>,
    started: Instant,
    drained: Instant,
    drain_interval: Duration,
}

impl Sampler {
    /// Starts the source that was asked for. With none, starts the machine's memory sampling, or
    /// else its counters, or else counts page faults, and keeps the reason.
    pub fn start(host: &Host, options: &Options) -> Result<Self> {
        let options = &options.with_events_settled(host)?;
        if let Some(source) = options.source {
            return Self::start_source(host, source, options);
        }
        let reason = match Self::start_hardware(host, options) {
            Err(reason) if reason.kind == Kind::Unsupported => reason,
            result => return result,
        };
        let counters = Self::start_source(host, Source::Counters, options);
        let sampler = counters.or_else(|refusal| {
            if refusal.kind != Kind::Unsupported {
                return Err(refusal);
            }
            // Options that faults cannot honour make the lack of hardware the error.
            match Plan::new(host, Source::Faults, &options.request(), &CpuList::default()) {
                Ok(_) => Self::start_source(host, Source::Faults, options),
                Err(_) if Pmu::all(host).iter().any(|pmu| pmu.source().is_some()) => {
                    Err(reason.clone())
                }
                Err(refusal) => {
                    Err(Error { cause: format!("{reason}, and {}", refusal.cause), ..refusal })
                }
            }
        })?;
        Ok(Self { fallback: Some(reason), ..sampler })
    }

    /// Starts whichever hardware source the machine has.
    pub fn start_hardware(host: &Host, options: &Options) -> Result<Self> {
        let source = Pmu::all(host).iter().find_map(Pmu::source);
        let source = source.ok_or_else(|| diagnosis::missing_source(host, None))?;
        Self::start_source(host, source, options)
    }

    fn start_source(host: &Host, source: Source, options: &Options) -> Result<Self> {
        let online = options.cpus(host)?;
        let mut plan = Plan::new(host, source, &options.request(), &online)?;
        diagnosis::check_requirements(host)?;
        options.check(host)?;
        limits::raise();
        let (hotplug, machine) = (Hotplug::listen(), Rc::new(host.machine()));
        let mut program = Loaded::new(host, &plan, options)?;
        let root = options.host_root.clone().unwrap_or_else(|| host.path(""));
        let watch = options
            .needs_cgroups()
            .then(|| Watch::start(host, &root, &options.scope.cgroups, &mut program));
        let watch = watch.transpose()?;
        let interest = if options.on_demand { Interest::default() } else { options.interest() };
        let tracer = (source == Source::Spe)
            .then(|| {
                Tracer::start(
                    host,
                    options,
                    interest.clone(),
                    &plan,
                    watch.as_ref().map(|watch| &watch.cgroups),
                )
            })
            .transpose()?;
        let spots = (tracer.is_none() && !interest.is_empty())
            .then(|| start_spots(host, options, interest, &mut program))
            .transpose()?;
        program.complete(&mut plan);
        let cpus = Cpus::open(host, &plan, &online, &mut program)?;
        let started = Instant::now();
        for group in &plan.groups {
            log::debug!(
                "{} on {}: {:x?}",
                group.event.name,
                group.cpus.phrase(),
                group.event.config
            );
        }
        log::info!("sampling has started");
        Ok(Self {
            host: host.clone(),
            machine,
            options: options.clone(),
            sampling: plan.sampling,
            fallback: None,
            cpus,
            program,
            hotplug,
            watch,
            spots,
            tracer,
            started,
            drained: started,
            drain_interval: FIRST_INTERVAL,
        })
    }

    pub fn sampling(&self) -> &Sampling {
        &self.sampling
    }

    /// The machine's cgroups, if a key or the scope needs them.
    pub fn cgroups(&self) -> Option<&Cgroups> {
        self.watch.as_ref().map(|watch| &watch.cgroups)
    }

    /// Waits for the next thing to do and does it: a drain into `sink`, or a CPU or cgroup that
    /// came or went. Call it in a loop. Cancelling it loses nothing.
    pub async fn work(&mut self, sink: &mut dyn Sink) -> Result<()> {
        let cgroups_changed = async {
            match &self.watch {
                Some(watch) => watch.changed().await,
                None => pending().await,
            }
        };
        // A burst of addresses fills their table at once.
        let follows_tasks = self.spots.is_some() || self.tracer.is_some();
        let interval = if follows_tasks { SHORTEST_INTERVAL } else { self.drain_interval };
        tokio::select! {
            () = sleep_until(self.drained + interval) => self.collect(sink),
            () = sleep(MAPPING_INTERVAL), if follows_tasks => {
                self.tracer.iter_mut().for_each(Tracer::follow_tasks);
                self.spots.iter_mut().for_each(Spots::follow_mappings);
                Ok(())
            }
            changed = cgroups_changed => changed.and_then(|()| self.watch.as_mut().map_or(Ok(()), Watch::update)),
            changed = self.hotplug.changed() => {
                changed?;
                // An event that died since the last reading shows it only on the one after.
                self.cpus.read()?;
                self.cpus.forget_failures();
                self.spots.iter_mut().try_for_each(Spots::follow_cpus)?;
                if self.tracer.is_some() {
                    self.collect(sink)?;
                    let plan = self.plan(&self.options.cpus(&self.host)?)?;
                    self.tracer.iter_mut().try_for_each(|tracer| tracer.open(&plan))?;
                }
                self.follow_cpus()
            }
        }
    }

    /// Moves what the kernel has counted into `sink`.
    pub fn drain(&mut self, sink: &mut dyn Sink) -> Result<()> {
        self.collect(sink)?;
        self.spots.iter_mut().for_each(|spots| spots.name(sink));
        Ok(())
    }

    /// From now on, keeps the sites and lines that `interest` asks for.
    pub fn focus(&mut self, interest: Interest, sink: &mut dyn Sink) -> Result<()> {
        if let Some(tracer) = &self.tracer {
            return if tracer.interest == interest {
                Ok(())
            } else {
                self.restart_tracer(interest, sink)
            };
        }
        let interest = Some(interest).filter(|interest| !interest.is_empty());
        if interest.as_ref() == self.spots.as_ref().map(|spots| &spots.interest) {
            return Ok(());
        }
        if self.spots.is_some() {
            self.program.focus(&self.host, Focus::default())?;
            self.drain(sink)?;
        }
        self.spots = interest
            .map(|interest| start_spots(&self.host, &self.options, interest, &mut self.program))
            .transpose()?;
        // The samples from before have no spots, and did not lack the room.
        self.drain(sink)?;
        self.spots.iter_mut().for_each(|spots| spots.without_room = 0);
        Ok(())
    }

    fn restart_tracer(&mut self, interest: Interest, sink: &mut dyn Sink) -> Result<()> {
        self.collect(sink)?;
        // The PMU takes one event at a time.
        let before = self.tracer.take().map(|tracer| (tracer.lost, tracer.not_memory));
        let mut tracer = Tracer::start(
            &self.host,
            &self.options,
            interest,
            &self.plan(&self.options.cpus(&self.host)?)?,
            self.cgroups(),
        )?;
        (tracer.lost, tracer.not_memory) = before.unwrap_or_default();
        self.tracer = Some(tracer);
        Ok(())
    }

    /// Made afresh each time: a hybrid PMU lists only those of its CPUs that are online.
    fn plan(&self, cpus: &CpuList) -> Result<Plan> {
        let mut plan = Plan::new(&self.host, self.sampling.source, &self.options.request(), cpus)?;
        self.program.complete(&mut plan);
        Ok(plan)
    }

    /// Whether the source is counters that count nothing.
    pub fn is_mute(&self) -> bool {
        self.cpus.are_mute()
    }

    pub fn sites(&mut self) -> Option<&mut Sites> {
        let traced = self.tracer.as_mut().map(|tracer| &mut tracer.collector.sites);
        traced.or(self.spots.as_mut().map(|spots| &mut spots.sites))
    }

    /// Like [`Self::drain`], but sites are kept back: naming them could take so long that the
    /// tables fill meanwhile.
    fn collect(&mut self, sink: &mut dyn Sink) -> Result<()> {
        self.follow_cpus()?;
        let fill = self.empty_tables(sink)?;
        let now = Instant::now();
        let scaled = (now - self.drained).mul_f64(TARGET_FILL / fill.max(0.01));
        self.drain_interval = scaled.clamp(SHORTEST_INTERVAL, self.options.pace.longest_interval());
        self.drained = now;
        Ok(())
    }

    /// Returns how full they were.
    fn empty_tables(&mut self, sink: &mut dyn Sink) -> Result<f64> {
        let end = sideband::now();
        self.tracer.iter_mut().try_for_each(Tracer::collect)?;
        let mut drained = self.program.drain(self.spots.is_some())?;
        if self.sampling.source == Source::Counters {
            drained.scale(|op, level| self.cpus.scale(op, level));
        }
        let fill = drained.fill();
        // Only now, so that every cgroup that has samples is known.
        if let Some(watch) = &mut self.watch {
            watch.update()?;
        }
        if let Some(spots) = &mut self.spots {
            spots.add(&drained, self.watch.as_ref().map(|watch| &watch.cgroups), end, sink);
        }
        if let Some(tracer) = &mut self.tracer {
            let (cgroups, targets) =
                self.watch.as_ref().map(|watch| (&watch.cgroups, &watch.targets[..])).unzip();
            tracer.drain(sink, cgroups, targets.unwrap_or_default(), &self.options.keys);
        }
        drained.add_to(sink, self.cgroups());
        if let Some(watch) = &mut self.watch {
            watch.cgroups.drained();
        }
        Ok(fill)
    }

    /// Reads every event, and opens events on the CPUs that have none alive.
    fn follow_cpus(&mut self) -> Result<()> {
        self.cpus.read()?;
        self.cpus.close_dead();
        let new = self.cpus.newcomers(&self.options.cpus(&self.host)?);
        if !new.is_empty() {
            let plan = self.plan(&new);
            self.cpus.extend(&self.host, plan, &new, &mut self.program);
        }
        Ok(())
    }

    /// Stops sampling and moves the last samples into `sink`.
    pub fn stop(mut self, sink: &mut dyn Sink) -> Result<(Run, Option<Sites>)> {
        self.cpus.disable()?;
        self.drained = Instant::now();
        self.cpus.read()?;
        self.empty_tables(sink)?;
        self.spots.iter_mut().for_each(|spots| spots.name(sink));
        Ok((
            self.run()?,
            self.tracer
                .map(|tracer| tracer.collector.sites)
                .or(self.spots.map(|spots| spots.sites)),
        ))
    }

    /// From the start to the last drain.
    pub fn duration(&self) -> Duration {
        self.drained - self.started
    }

    /// How many CPUs were sampled just before the last drain.
    pub fn running_cpus(&self) -> usize {
        self.tracer.as_ref().map_or_else(|| self.cpus.running(), |tracer| tracer.cpus().len())
    }

    /// The run up to the last drain.
    pub fn run(&self) -> Result<Run> {
        let counts = self.program.cpu_counts()?;
        Ok(Run {
            machine: self.machine.clone(),
            file: None,
            recorded: false,
            sampling: self.sampling.clone(),
            scope: self.options.scope.clone(),
            duration: self.duration(),
            not_memory: self.tracer.as_ref().map_or(counts.not_memory, |tracer| tracer.not_memory),
            lost: self.tracer.as_ref().map_or_else(
                || self.cpus.lost(counts.runs),
                |tracer| Lost { skipped: Some(0), ..tracer.lost },
            ),
            fallback: self.fallback.clone(),
            notes: self
                .cpus
                .notes()
                .into_iter()
                .chain(self.watch.iter().flat_map(Watch::notes))
                .chain(self.spots.iter().flat_map(Spots::notes))
                .chain(self.tracer.iter().flat_map(Tracer::notes))
                .collect(),
        })
    }
}

fn start_spots(
    host: &Host,
    options: &Options,
    interest: Interest,
    program: &mut Loaded,
) -> Result<Spots> {
    let (scope, focus) = (&options.scope, spots::focus(&interest));
    // A command's mappings all come as records.
    let listed = (scope.command.is_some() || !scope.pids.is_empty()).then(|| scope.pids.clone());
    let pids = interest.pid.map(|pid| vec![pid]).or(listed);
    let spots = Spots::start(host, interest, pids.as_deref())?;
    program.focus(host, focus).map(|()| spots)
}
