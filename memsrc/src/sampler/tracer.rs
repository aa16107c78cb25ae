//! Samples with Arm's SPE. Its records take the path of a recording's, as they come.

use std::collections::BTreeMap;

use super::{Options, sideband::Sideband};
use crate::{
    diagnosis,
    error::{Context, Kind, Result},
    host::{CpuList, Host},
    names::{Cgroups, Target},
    pmu::{Counter, Plan, Records, TaskRecords},
    profile::{Interest, Key, Lost, Owner, Sink},
    recording::{self, Batch, Collector, Order, Request, Trace},
    selection::Selection,
    sites::Sites,
    symbols::Origin,
    tasks::{Change, TaskId},
};

/// For what the kernel says about the trace, and for the trace: about 30,000 records.
const NOTICE_PAGES: usize = 2;
const TRACE_BYTES: usize = 2 << 20;

pub struct Tracer {
    host: Host,
    streams: BTreeMap<u32, (Records, Trace)>,
    sideband: Sideband,
    order: Order,
    pub collector: Collector,
    pub interest: Interest,
    pub lost: Lost,
    pub not_memory: u64,
    unlisted: u64,
    /// The time of the latest change when the CPUs were last read.
    seen_before: u64,
}

impl Tracer {
    pub fn start(
        host: &Host,
        options: &Options,
        interest: Interest,
        plan: &Plan,
        cgroups: Option<&Cgroups>,
    ) -> Result<Self> {
        let selection = Selection { scope: options.scope.clone(), operations: options.operations };
        let own_keys = options.keys.iter().copied().filter(|key| !key.needs_sites());
        let keys: Vec<_> = own_keys
            .chain(interest.keys.clone())
            .chain(selection.keys())
            .chain([Key::Pid])
            .collect();
        let mut sites = Sites::new(host, Origin::Live, &keys, interest.line_size);
        // Others' tasks must be known too, or their samples would be of unknown ones.
        let wanted =
            TaskRecords { mappings: !interest.is_empty(), switches: true, monotonic: false };
        let sideband = Sideband::start(
            &mut sites.locator.names.finder,
            None,
            wanted,
            cgroups.and_then(|cgroups| cgroups.folder("/")),
        )?;
        if options.scope.command.is_some() {
            sites.tasks.follow_commands_of(std::process::id());
        }
        let request =
            Request { keys, selection, line_size: interest.line_size, ..Request::default() };
        let mut tracer = Self {
            host: host.clone(),
            streams: BTreeMap::new(),
            sideband,
            order: Order::default(),
            collector: Collector::new(request, sites),
            interest,
            lost: Lost::default(),
            not_memory: 0,
            unlisted: 0,
            seen_before: 0,
        };
        tracer.open(plan)?;
        if tracer.streams.is_empty() {
            return Err(Kind::Unsupported.because(plan.gaps.join(" ")));
        }
        Ok(tracer)
    }

    /// Starts the events of `plan` in place of any earlier, which must have been drained.
    pub fn open(&mut self, plan: &Plan) -> Result<()> {
        let machine = self.host.machine();
        self.streams.clear();
        for (group, cpu) in
            plan.groups.iter().flat_map(|group| group.cpus.iter().map(move |cpu| (group, cpu)))
        {
            let counter = Counter::open(&group.event, cpu, None)
                .map_err(|error| diagnosis::event_refused(&self.host, &group.event.name, &error))?;
            let records = Records::with_trace(counter, NOTICE_PAGES, TRACE_BYTES)
                .cannot("map SPE's buffer")
                .map_err(diagnosis::ring_too_large)?;
            let node = machine.node_of(cpu).and_then(|node| node.try_into().ok());
            let trace = Trace {
                core: self.host.arm_core(cpu),
                cpu,
                node,
                period: plan.sampling.period().unwrap_or(1),
                ..Trace::default()
            };
            self.streams.insert(cpu, (records, trace));
        }
        self.sideband.open(&mut self.collector.sites.locator.names.finder)
    }

    pub fn cpus(&self) -> CpuList {
        self.streams.keys().copied().collect()
    }

    pub fn follow_tasks(&mut self) {
        self.sideband.read(&mut self.collector.sites.locator.names.finder);
    }

    /// Counts what the CPUs have written.
    pub fn collect(&mut self) -> Result<()> {
        let mut batches = Vec::new();
        for (records, trace) in self.streams.values_mut() {
            // The driver hands its records over only when it stops, or when half the buffer is full.
            // Starting again also ends the pause after a truncation.
            let bytes = records.flush_trace().cannot("read SPE's buffer")?;
            trace.decode(&bytes, records.clock(), u64::MAX, &mut batches);
            recording::live_changes(&records.take(), trace.cpu, &mut self.lost);
            self.lost.dropped += std::mem::take(&mut trace.packets.broken);
        }
        if self.streams.values().any(|(_, trace)| trace.names_threads) {
            self.sideband.forgo_switches(&mut self.collector.sites.locator.names.finder)?;
        }
        self.follow_tasks();
        // A later change may come after samples that are not yet read, but only for one round.
        let times = batches
            .iter()
            .filter_map(|batch| batch.accesses.last())
            .map(|access| access.fields.time);
        let mut changes = self.sideband.take_until(times.fold(self.seen_before, u64::max));
        self.seen_before = self.sideband.latest();
        changes.extend(self.recheck_cgroups(&batches));
        for batch in std::iter::once(Batch { changes, ..Batch::default() }).chain(batches) {
            self.order.push(batch, &mut self.collector);
        }
        self.order.release(u64::MAX, &mut self.collector);
        Ok(())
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

    /// Moves all that has been counted into `sink`. `targets` are the cgroups in scope.
    pub fn drain(
        &mut self,
        sink: &mut dyn Sink,
        cgroups: Option<&Cgroups>,
        targets: &[Target],
        keys: &[Key],
    ) {
        let (profile, not_memory) = self.collector.take();
        let selection = &self.collector.request.selection;
        let in_scope = |owner: Owner| {
            let cgroup = owner.cgroup.as_ref().zip(cgroups).map(|(cgroup, all)| all.get(cgroup.id));
            let node = owner
                .cpu
                .and_then(|cpu| self.streams.get(&cpu)?.1.node)
                .filter(|_| keys.contains(&Key::Node));
            let cpu = owner.cpu.filter(|_| keys.contains(&Key::Cpu));
            let owner = Owner { cgroup, node: node.map(Into::into), ..owner };
            selection.admits_among(&owner, targets).then_some(Owner { cpu, ..owner })
        };
        self.not_memory += not_memory
            .into_iter()
            .filter_map(|(owner, samples)| in_scope(owner).map(|_| samples))
            .sum::<u64>();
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

    pub fn notes(&self) -> Vec<String> {
        let unlisted = (self.unlisted > 0).then(|| {
            format!("The task of {} is unknown; a kernel with CONFIG_PID_IN_CONTEXTIDR names it in each.", crate::views::number::count_of(self.unlisted, "sample"))
        });
        unlisted
            .into_iter()
            .chain(self.sideband.notes())
            .chain(self.collector.sites.notes())
            .collect()
    }
}
