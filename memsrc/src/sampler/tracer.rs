//! Samples with Arm's SPE. Its records take the path of a recording's, as they come.

use std::{collections::BTreeMap, time::Instant};

use super::{
    engine::{Account, Engine, Setup},
    sideband::Sideband,
    watch::Watch,
};
use crate::{
    diagnosis,
    error::{Context, Kind, Result},
    number::count_of,
    pmu::{Counter, Records, TaskRecords, spe_buffer_bytes},
    profile::{Interest, Key, Lost, Owner, Sink},
    recording::{self, Batch, Collector, Order, Request, Trace},
    selection::Selection,
    sites::Sites,
    symbols::{Finder, Origin},
    tasks::{Change, TaskId},
};

/// The driver looks for collisions only when the trace passes this mark.
const WATERMARK_BYTES: u32 = 16 << 10;

pub struct Tracer {
    streams: BTreeMap<u32, (Records, Trace)>,
    gaps: Vec<String>,
    sideband: Sideband,
    order: Order,
    collector: Collector,
    interest: Interest,
    lost: Lost,
    not_memory: u64,
    unlisted: u64,
    /// The time of the latest change when the CPUs were last read.
    seen_before: u64,
    last_read: Instant,
}

impl Tracer {
    pub fn start(setup: &Setup, interest: Interest) -> Result<Self> {
        let options = &setup.options;
        let selection = Selection { scope: options.scope.clone(), operations: options.operations };
        let mut keys = [&interest.keys[..], &selection.keys(), &[Key::Pid]].concat();
        keys.extend(options.keys.iter().filter(|key| !key.needs_sites()));
        let mut sites = Sites::new(&setup.host, Origin::Live, &keys, interest.line_size);
        let wanted =
            TaskRecords { mappings: !interest.is_empty(), switches: true, monotonic: false };
        let tree = setup.cgroups().and_then(|cgroups| cgroups.folder("/"));
        // Others' tasks must be known too, or their samples would be of unknown ones.
        let sideband = Sideband::start(&mut sites.locator.names.finder, None, wanted, tree)?;
        if options.scope.command.is_some() {
            sites.tasks.follow_commands_of(std::process::id());
        }
        let request =
            Request { keys, selection, line_size: interest.line_size, ..Request::default() };
        let mut tracer = Self {
            streams: BTreeMap::new(),
            gaps: Vec::new(),
            sideband,
            order: Order::default(),
            collector: Collector::new(request, sites),
            interest,
            lost: Lost { skipped: Some(0), ..Lost::default() },
            not_memory: 0,
            unlisted: 0,
            seen_before: 0,
            last_read: Instant::now(),
        };
        tracer.open(setup)?;
        if tracer.streams.is_empty() {
            return Err(Kind::Unsupported.because(tracer.gaps.join(" ")));
        }
        Ok(tracer)
    }

    /// Starts the events in place of any earlier, which must have been collected.
    fn open(&mut self, setup: &Setup) -> Result<()> {
        let (host, plan) = (&setup.host, setup.plan(&setup.cpus()?)?);
        let (machine, period) = (host.machine(), plan.sampling.period().unwrap_or(1));
        self.streams.clear();
        for group in &plan.groups {
            for cpu in group.cpus.iter() {
                let counter = match Counter::of_trace(&group.event, cpu, WATERMARK_BYTES) {
                    // It has just gone offline.
                    Err(error) if error.raw_os_error() == Some(libc::ENODEV) => continue,
                    opened => opened.map_err(|error| {
                        diagnosis::event_refused(host, &group.event.name, &error)
                    })?,
                };
                let records = Records::with_trace(counter, spe_buffer_bytes(period));
                let records =
                    records.cannot("map SPE's buffer").map_err(diagnosis::ring_too_large)?;
                let node = machine.node_of(cpu).and_then(|node| node.try_into().ok());
                let trace =
                    Trace { core: host.arm_core(cpu), cpu, node, period, ..Trace::default() };
                self.streams.insert(cpu, (records, trace));
            }
        }
        self.gaps = plan.gaps;
        Ok(())
    }

    fn sideband(&mut self) -> (&mut Sideband, &mut Finder) {
        (&mut self.sideband, &mut self.collector.sites.locator.names.finder)
    }

    /// Counts what the CPUs have written.
    fn read_streams(&mut self) -> Result<()> {
        let mut batches = Vec::new();
        let round = std::mem::replace(&mut self.last_read, Instant::now()).elapsed();
        for (records, trace) in self.streams.values_mut() {
            let (bytes, pause) = records.flush_trace().cannot("read SPE's buffer")?;
            self.lost.time_enabled += round;
            self.lost.time_off += pause;
            trace.decode(&bytes, records.clock(), u64::MAX, &mut batches);
            recording::live_changes(&records.take(), trace.cpu, &mut self.lost);
            self.lost.dropped += std::mem::take(&mut trace.packets).unusable();
        }
        if self.streams.values().any(|(_, trace)| trace.names_threads) {
            let (sideband, finder) = self.sideband();
            sideband.forgo_switches(finder)?;
        }
        self.follow_tasks();
        let changes = [self.due_changes(&batches), self.recheck_cgroups(&batches)]
            .into_iter()
            .flatten()
            .collect();
        for batch in std::iter::once(Batch { changes, ..Batch::default() }).chain(batches) {
            self.order.push(batch, &mut self.collector);
        }
        self.order.release(u64::MAX, &mut self.collector);
        Ok(())
    }

    /// A change after a CPU's last sample may follow others that are not yet read, so it waits
    /// for one round.
    fn due_changes(&mut self, batches: &[Batch]) -> Vec<(u64, Change)> {
        let lasts = batches.iter().filter_map(|batch| batch.accesses.last());
        let lasts: BTreeMap<_, _> =
            lasts.map(|access| (access.fields.cpu, access.fields.time)).collect();
        let (seen_before, last) = (self.seen_before, lasts.values().max().copied());
        self.seen_before = self.sideband.latest();
        self.sideband.take(|time, change| {
            let last = match change {
                Change::Switched { cpu, .. } => lasts.get(cpu).copied(),
                _ => last,
            };
            time <= seen_before || Some(time) <= last
        })
    }

    /// No record says that a task has moved, so the cgroups of those with samples are read again.
    fn recheck_cgroups(&self, batches: &[Batch]) -> Vec<(u64, Change)> {
        let mut firsts = BTreeMap::new();
        for fields in batches.iter().flat_map(|batch| &batch.accesses).map(|access| access.fields) {
            if fields.task.pid == TaskId::OF_THREAD {
                firsts.entry(fields.task.tid).or_insert(fields.time);
            }
        }
        firsts
            .into_iter()
            .filter_map(|(tid, time)| Some((time, self.sideband.place(tid)?)))
            .collect()
    }

    /// Moves what has been counted and is in scope into `sink`.
    fn hand_over(&mut self, sink: &mut dyn Sink, watch: Option<&Watch>, keys: &[Key]) {
        let (profile, not_memory) = self.collector.take();
        let selection = &self.collector.request.selection;
        let targets = watch.map_or(&[][..], |watch| &watch.targets);
        let in_scope = |owner: Owner| {
            let cgroup = owner
                .cgroup
                .as_ref()
                .zip(watch)
                .map(|(cgroup, watch)| watch.cgroups.get(cgroup.id));
            let node = owner.cpu.and_then(|cpu| self.streams.get(&cpu)?.1.node);
            let node = node.filter(|_| keys.contains(&Key::Node)).map(Into::into);
            let cpu = owner.cpu.filter(|_| keys.contains(&Key::Cpu));
            let owner = Owner { cgroup, node, ..owner };
            selection.admits_among(&owner, targets).then_some(Owner { cpu, ..owner })
        };
        for (owner, samples) in not_memory {
            self.not_memory += in_scope(owner).map_or(0, |_| samples);
        }
        for (owner, tally) in profile.owners {
            if let Some(owner) = in_scope(owner) {
                sink.tally_mut(Some(owner)).merge(&tally);
            }
        }
        self.unlisted += profile.other.samples();
        if selection.keys().iter().all(|key| *key == Key::Cpu) && selection.scope.command.is_none()
        {
            sink.add_unlisted(&profile.other);
        }
    }
}

impl Engine for Tracer {
    fn collect(&mut self, setup: &mut Setup, sink: &mut dyn Sink) -> Result<f64> {
        self.read_streams()?;
        let keys = setup.options.keys.clone();
        setup.with_names(|watch| self.hand_over(sink, watch, &keys)).map(|()| 0.0)
    }

    fn stop(&mut self, setup: &mut Setup, sink: &mut dyn Sink) -> Result<()> {
        self.collect(setup, sink)?;
        self.streams.clear();
        Ok(())
    }

    fn focus(&mut self, setup: &mut Setup, interest: Interest, sink: &mut dyn Sink) -> Result<()> {
        if interest != self.interest {
            // The PMU takes one event at a time.
            self.stop(setup, sink)?;
            let Self { lost, not_memory, unlisted, .. } = *self;
            *self = Self { lost, not_memory, unlisted, ..Self::start(setup, interest)? };
        }
        Ok(())
    }

    fn follow_hotplug(&mut self, setup: &mut Setup, sink: &mut dyn Sink) -> Result<()> {
        self.collect(setup, sink)?;
        let (sideband, finder) = self.sideband();
        sideband.open(finder)?;
        self.open(setup)
    }

    fn follows_tasks(&self) -> bool {
        true
    }

    fn follow_tasks(&mut self) {
        let (sideband, finder) = self.sideband();
        sideband.read(finder);
    }

    fn sites(&mut self) -> Option<&mut Sites> {
        Some(&mut self.collector.sites)
    }

    fn into_sites(self: Box<Self>) -> Option<Sites> {
        Some(self.collector.sites)
    }

    fn running_cpus(&self) -> usize {
        self.streams.len()
    }

    fn account(&self, _: &Setup) -> Result<Account> {
        let mut notes =
            [self.gaps.clone(), self.sideband.notes(), self.collector.sites.notes()].concat();
        if self.unlisted > 0 {
            let samples = count_of(self.unlisted, "sample");
            notes.push(format!("The task of {samples} is unknown; a kernel with CONFIG_PID_IN_CONTEXTIDR names it in each."));
        }
        let lost = Lost { paused: self.lost.share_off(), ..self.lost };
        Ok(Account { not_memory: self.not_memory, lost, notes })
    }
}
