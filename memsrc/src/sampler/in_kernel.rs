//! Has the kernel program count the samples, and drains its tables.

use memsrc_common::spots::Focus;

use super::{
    cpus::Cpus,
    engine::{Account, Engine, Setup},
    sideband,
    spots::{self, Spots},
};
use crate::{
    error::Result,
    host::CpuList,
    pmu::Plan,
    profile::{Interest, Sink},
    sites::Sites,
};

pub struct InKernel {
    cpus: Cpus,
    spots: Option<Spots>,
}

impl InKernel {
    pub fn start(
        setup: &mut Setup,
        interest: Interest,
        plan: &Plan,
        cpus: &CpuList,
    ) -> Result<Self> {
        let spots = start_spots(setup, interest)?;
        Ok(Self { cpus: Cpus::open(&setup.host, plan, cpus, &mut setup.program)?, spots })
    }

    /// Reads every event, and opens events on the CPUs that have none alive.
    fn follow_cpus(&mut self, setup: &mut Setup) -> Result<()> {
        self.cpus.read()?;
        self.cpus.close_dead();
        self.cpus.restart_stalled()?;
        let new = self.cpus.newcomers(&setup.cpus()?);
        if !new.is_empty() {
            let plan = setup.plan(&new);
            self.cpus.extend(&setup.host, plan, &new, &mut setup.program);
        }
        Ok(())
    }

    fn empty_tables(&mut self, setup: &mut Setup, sink: &mut dyn Sink) -> Result<f64> {
        let end = sideband::now();
        let mut drained = setup.program.drain(self.spots.is_some())?;
        if self.cpus.took_turns() {
            drained.scale(|op, level| self.cpus.scale(op, level));
        }
        let fill = drained.fill();
        setup.with_names(|watch| {
            let cgroups = watch.map(|watch| &watch.cgroups);
            self.spots.iter_mut().for_each(|spots| spots.add(&mut drained, cgroups, end, sink));
            drained.add_to(sink, cgroups);
        })?;
        Ok(fill)
    }
}

impl Engine for InKernel {
    fn collect(&mut self, setup: &mut Setup, sink: &mut dyn Sink) -> Result<f64> {
        self.follow_cpus(setup)?;
        self.empty_tables(setup, sink)
    }

    fn name_sites(&mut self, sink: &mut dyn Sink) {
        self.spots.iter_mut().for_each(|spots| spots.name(sink));
    }

    fn stop(&mut self, setup: &mut Setup, sink: &mut dyn Sink) -> Result<()> {
        self.cpus.disable()?;
        self.cpus.read()?;
        self.empty_tables(setup, sink).map(drop)
    }

    fn focus(&mut self, setup: &mut Setup, interest: Interest, sink: &mut dyn Sink) -> Result<()> {
        match &self.spots {
            None if interest.is_empty() => return Ok(()),
            Some(spots) if spots.interest == interest => return Ok(()),
            None => {}
            Some(_) => {
                setup.program.focus(&setup.host, Focus::default())?;
                self.collect(setup, sink)?;
                self.name_sites(sink);
            }
        }
        self.spots = start_spots(setup, interest)?;
        // The samples from before have no spots, and did not lack the room.
        self.collect(setup, sink)?;
        self.spots.iter_mut().for_each(|spots| spots.without_room = 0);
        Ok(())
    }

    fn follow_hotplug(&mut self, setup: &mut Setup, _: &mut dyn Sink) -> Result<()> {
        // An event that died since the last reading shows it only on the one after.
        self.cpus.read()?;
        self.cpus.forget_failures();
        self.spots.iter_mut().try_for_each(Spots::follow_cpus)?;
        self.follow_cpus(setup)
    }

    fn follows_tasks(&self) -> bool {
        self.spots.is_some()
    }

    fn follow_tasks(&mut self) {
        self.spots.iter_mut().for_each(Spots::follow_mappings);
    }

    fn sites(&mut self) -> Option<&mut Sites> {
        self.spots.as_mut().map(|spots| &mut spots.sites)
    }

    fn into_sites(self: Box<Self>) -> Option<Sites> {
        self.spots.map(|spots| spots.sites)
    }

    fn running_cpus(&self) -> usize {
        self.cpus.running()
    }

    fn is_mute(&self) -> bool {
        self.cpus.are_mute()
    }

    fn account(&self, setup: &Setup) -> Result<Account> {
        let counts = setup.program.cpu_counts()?;
        let notes = self.cpus.notes().into_iter().chain(self.spots.iter().flat_map(Spots::notes));
        Ok(Account {
            not_memory: counts.not_memory,
            lost: self.cpus.lost(counts.runs),
            notes: notes.collect(),
        })
    }
}

fn start_spots(setup: &mut Setup, interest: Interest) -> Result<Option<Spots>> {
    if interest.is_empty() {
        return Ok(None);
    }
    let (scope, focus) = (&setup.options.scope, spots::focus(&interest));
    // A command's mappings all come as records.
    let listed = (scope.command.is_some() || !scope.pids.is_empty()).then(|| scope.pids.clone());
    let pids = interest.pid.map(|pid| vec![pid]).or(listed);
    let spots = Spots::start(&setup.host, interest, pids.as_deref())?;
    setup.program.focus(&setup.host, focus).map(|()| Some(spots))
}
