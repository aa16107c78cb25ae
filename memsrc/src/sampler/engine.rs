//! The two ways in which samples get counted, and what both work with.

use super::{Options, program::Loaded, watch::Watch};
use crate::{
    error::Result,
    host::{CpuList, Host},
    names::Cgroups,
    pmu::Plan,
    profile::{Interest, Lost, Sink, Source},
    sites::Sites,
};

pub struct Setup {
    pub host: Host,
    pub options: Options,
    pub source: Source,
    pub program: Loaded,
    pub watch: Option<Watch>,
}

impl Setup {
    pub fn cgroups(&self) -> Option<&Cgroups> {
        self.watch.as_ref().map(|watch| &watch.cgroups)
    }

    /// The CPUs in scope that are online now.
    pub fn cpus(&self) -> Result<CpuList> {
        self.options.cpus(&self.host)
    }

    /// Made afresh each time: a hybrid PMU lists only those of its CPUs that are online.
    pub fn plan(&self, cpus: &CpuList) -> Result<Plan> {
        let mut plan = Plan::new(&self.host, self.source, &self.options.request(), cpus)?;
        self.program.complete(&mut plan);
        Ok(plan)
    }

    /// Gives `add` the names of cgroups. Samples that were taken before this call all have theirs.
    pub fn with_names(&mut self, add: impl FnOnce(Option<&Watch>)) -> Result<()> {
        self.watch.iter_mut().try_for_each(Watch::update)?;
        add(self.watch.as_ref());
        self.watch.iter_mut().for_each(|watch| watch.cgroups.drained());
        Ok(())
    }
}

/// What an engine knows of its run besides the samples.
pub struct Account {
    pub not_memory: u64,
    pub lost: Lost,
    pub notes: Vec<String>,
}

/// Samples from its creation until it is stopped or dropped.
pub trait Engine {
    /// Moves what has been counted into `sink`, but for sites that still lack their names.
    /// Returns how full its tables were, from 0 to 1.
    fn collect(&mut self, setup: &mut Setup, sink: &mut dyn Sink) -> Result<f64>;

    /// Moves those sites too, which can take long.
    fn name_sites(&mut self, _sink: &mut dyn Sink) {}

    /// Stops sampling, and collects the rest.
    fn stop(&mut self, setup: &mut Setup, sink: &mut dyn Sink) -> Result<()>;

    /// From now on, keeps the sites and lines that `interest` asks for.
    fn focus(&mut self, setup: &mut Setup, interest: Interest, sink: &mut dyn Sink) -> Result<()>;

    /// After a CPU came or went.
    fn follow_hotplug(&mut self, setup: &mut Setup, sink: &mut dyn Sink) -> Result<()>;

    /// Whether [`Self::follow_tasks`] has anything to do.
    fn follows_tasks(&self) -> bool;

    fn follow_tasks(&mut self);

    fn sites(&mut self) -> Option<&mut Sites>;

    fn into_sites(self: Box<Self>) -> Option<Sites>;

    /// How many CPUs were sampled just before the last collection.
    fn running_cpus(&self) -> usize;

    /// Whether the source is counters that count nothing.
    fn is_mute(&self) -> bool {
        false
    }

    fn account(&self, setup: &Setup) -> Result<Account>;
}
