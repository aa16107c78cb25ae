//! The live sampler: starts a source, and times the draining of what it has counted.

mod choice;
mod cpus;
mod engine;
mod grace;
mod hotplug;
mod in_kernel;
mod layout;
mod limits;
mod options;
mod program;
mod settings;
mod sideband;
mod spots;
mod tables;
mod tracer;
mod watch;

use std::{future::pending, rc::Rc, time::Duration};

pub use choice::memory_sampling;
use engine::{Account, Engine, Setup};
use hotplug::Hotplug;
use in_kernel::InKernel;
pub use limits::Limits;
pub use options::{Options, Pace};
use program::Loaded;
use tokio::time::{Instant, sleep, sleep_until};
use tracer::Tracer;
use watch::Watch;

use crate::{
    diagnosis,
    error::{Error, Result},
    host::Host,
    names::Cgroups,
    pmu::{Group, Plan},
    profile::{Interest, Machine, Run, Sampling, Sink, Source},
    sites::Sites,
    text::explain,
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
    engine: Box<dyn Engine>,
    setup: Setup,
    machine: Rc<Machine>,
    sampling: Sampling,
    fallback: Option<Error>,
    hotplug: Hotplug,
    started: Instant,
    drained: Instant,
    drain_interval: Duration,
}

impl Sampler {
    fn start_source(host: &Host, source: Source, options: &Options) -> Result<Self> {
        let options = match source {
            Source::Counters => &choice::with_generic_events(host, options)?,
            _ => options,
        };
        let cpus = options.cpus(host)?;
        let mut plan = Plan::new(host, source, &options.request(), &cpus)?;
        diagnosis::check_requirements(host)?;
        options.check(host, source)?;
        limits::raise();
        let (hotplug, machine) = (Hotplug::listen(), Rc::new(host.machine()));
        let mut program = Loaded::new(host, &mut plan, options)?;
        let root = options.host_root.clone().unwrap_or_else(|| host.path(""));
        let watch = || Watch::start(host, &root, &options.scope.cgroups, &mut program);
        let watch = options.needs_cgroups().then(watch).transpose()?;
        let mut setup =
            Setup { host: host.clone(), options: options.clone(), source, program, watch };
        let interest = if options.on_demand { Interest::default() } else { options.interest() };
        let engine: Box<dyn Engine> = match source {
            Source::Spe => Box::new(Tracer::start(&setup, interest)?),
            _ => Box::new(InKernel::start(&mut setup, interest, &plan, &cpus)?),
        };
        if !limits::has_spare_files() {
            return Err(diagnosis::out_of_files());
        }
        let started = Instant::now();
        for Group { event, cpus, .. } in &plan.groups {
            log::debug!("{} on {}: {:x?}", event.name, cpus.phrase(), event.config);
        }
        log::info!("sampling has started");
        Ok(Self {
            engine,
            setup,
            machine,
            sampling: plan.sampling,
            fallback: None,
            hotplug,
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
        self.setup.cgroups()
    }

    pub fn sites(&mut self) -> Option<&mut Sites> {
        self.engine.sites()
    }

    /// Waits for the next thing to do and does it: a drain into `sink`, or a CPU or cgroup that
    /// came or went. Call it in a loop. Cancelling it loses nothing.
    pub async fn work(&mut self, sink: &mut dyn Sink) -> Result<()> {
        let cgroups_changed = async {
            match &self.setup.watch {
                Some(watch) => watch.changed().await,
                None => pending().await,
            }
        };
        // A burst of addresses fills their table at once.
        let follows_tasks = self.engine.follows_tasks();
        let interval = if follows_tasks { SHORTEST_INTERVAL } else { self.drain_interval };
        tokio::select! {
            // Naming sites could take so long that the tables fill meanwhile.
            () = sleep_until(self.drained + interval) => self.collect(sink)?,
            () = sleep(MAPPING_INTERVAL), if follows_tasks => self.engine.follow_tasks(),
            changed = cgroups_changed => {
                changed?;
                self.setup.watch.iter_mut().try_for_each(Watch::update)?;
            }
            changed = self.hotplug.changed() => {
                changed?;
                self.engine.follow_hotplug(&mut self.setup, sink)?;
            }
        }
        Ok(())
    }

    /// Moves all that has been counted into `sink`.
    pub fn drain(&mut self, sink: &mut dyn Sink) -> Result<()> {
        self.collect(sink)?;
        self.engine.name_sites(sink);
        Ok(())
    }

    fn collect(&mut self, sink: &mut dyn Sink) -> Result<()> {
        let fill = self.engine.collect(&mut self.setup, sink)?;
        let (now, longest) = (Instant::now(), self.setup.options.pace.longest_interval());
        let scaled = (now - self.drained).mul_f64(TARGET_FILL / fill.max(0.01));
        (self.drained, self.drain_interval) = (now, scaled.clamp(SHORTEST_INTERVAL, longest));
        Ok(())
    }

    /// From now on, keeps the sites and lines that `interest` asks for.
    pub fn focus(&mut self, interest: Interest, sink: &mut dyn Sink) -> Result<()> {
        self.engine.focus(&mut self.setup, interest, sink)
    }

    /// Stops sampling and moves the last samples into `sink`.
    pub fn stop(mut self, sink: &mut dyn Sink) -> Result<(Run, Option<Sites>)> {
        self.drained = Instant::now();
        self.engine.stop(&mut self.setup, sink)?;
        self.engine.name_sites(sink);
        Ok((self.run()?, self.engine.into_sites()))
    }

    /// From the start to the last drain.
    pub fn duration(&self) -> Duration {
        self.drained - self.started
    }

    /// How many CPUs were sampled just before the last drain.
    pub fn running_cpus(&self) -> usize {
        self.engine.running_cpus()
    }

    /// Whether the source is counters that count nothing.
    pub fn is_mute(&self) -> bool {
        self.engine.is_mute()
    }

    /// The run up to the last drain.
    pub fn run(&self) -> Result<Run> {
        let Account { not_memory, lost, mut notes } = self.engine.account(&self.setup)?;
        let Setup { host, options, .. } = &self.setup;
        let gone = options.scope.pids.iter().filter(|&&pid| host.process_of(pid).is_none());
        notes.extend(gone.map(|pid| format!("Process {pid} has exited.")));
        if !limits::has_spare_files() {
            notes.push(format!("Names may be missing: {}", explain(&diagnosis::out_of_files())));
        }
        notes.extend(self.setup.watch.iter().flat_map(Watch::notes));
        Ok(Run {
            machine: self.machine.clone(),
            file: None,
            recorded: false,
            sampling: self.sampling.clone(),
            scope: self.setup.options.scope.clone(),
            duration: self.duration(),
            not_memory,
            lost,
            fallback: self.fallback.clone(),
            notes,
        })
    }
}
