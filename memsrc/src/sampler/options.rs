//! What a sampler is asked to do, and whether that can work here.

use std::{path::PathBuf, time::Duration};

use crate::{
    diagnosis,
    error::{Kind, Result},
    host::{CpuList, Host},
    pmu::Request,
    profile::{Interest, Key, Operations, Rate, Sampling, Scope, Source},
};

/// How much a run may cost.
#[derive(Clone, Copy, Debug, Default)]
pub enum Pace {
    #[default]
    Brief,
    AlwaysOn,
}

impl Pace {
    /// The default number of samples a second.
    pub const fn frequency(self) -> u64 {
        match self {
            // As in perf.
            Self::Brief => 4000,
            // docs/serve.md derives it.
            Self::AlwaysOn => 99,
        }
    }

    /// The time between drains when the tables are nearly empty.
    pub(super) const fn longest_interval(self) -> Duration {
        Duration::from_secs(match self {
            Self::Brief => 2,
            Self::AlwaysOn => 20,
        })
    }
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub pace: Pace,
    /// `None` takes the best that the machine has.
    pub source: Option<Source>,
    pub rate: Option<Rate>,
    pub ldlat: Option<u16>,
    /// Where that is not every load.
    pub default_ldlat: Option<u16>,
    pub l3_miss_only: bool,
    pub events: Vec<String>,
    pub operations: Operations,
    pub scope: Scope,
    pub keys: Vec<Key>,
    /// The size of the cache lines to rank, if any are to be.
    pub line_size: Option<u8>,
    /// Sites and lines are kept only while [`Sampler::focus`](super::Sampler::focus) asks for them.
    pub on_demand: bool,
    /// Where the host's files are, unless that is `/`.
    pub host_root: Option<PathBuf>,
}

impl Options {
    pub(super) fn needs_cgroups(&self) -> bool {
        self.keys.iter().any(|key| key.needs_cgroups()) || !self.scope.cgroups.is_empty()
    }

    pub(super) fn interest(&self) -> Interest {
        Interest { pid: None, keys: self.keys.clone(), line_size: self.line_size }
    }

    /// An address means something only in its process.
    pub(super) fn needs_pids(&self) -> bool {
        self.keys.iter().any(|key| key.needs_pids()) || !self.interest().is_empty()
    }

    /// With the source and the options that `-e` stands for.
    pub(super) fn with_events_settled(&self, host: &Host) -> Result<Self> {
        let mut request = self.request();
        let source = request.settle_events(host)?;
        if let Some((asked, implied)) =
            self.source.zip(source).filter(|(asked, implied)| asked != implied)
        {
            return Err(Kind::Usage
                .because(format!("the events of -e are of the source {implied}, not {asked}"))
                .remedy("Leave out --source."));
        }
        let Request { ldlat, l3_miss_only, events, operations, .. } = request;
        Ok(Self {
            source: source.or(self.source),
            ldlat,
            l3_miss_only,
            events,
            operations,
            ..self.clone()
        })
    }

    pub(super) fn request(&self) -> Request {
        Request {
            rate: self.rate,
            default_frequency: self.pace.frequency(),
            ldlat: self.ldlat,
            default_ldlat: self.default_ldlat.unwrap_or(Sampling::MIN_LDLAT),
            l3_miss_only: self.l3_miss_only,
            events: self.events.clone(),
            needs_addresses: self.interest().needs_data(),
            operations: self.operations,
            mode: self.scope.mode,
        }
    }

    /// The CPUs in scope that are online now.
    pub(super) fn cpus(&self, host: &Host) -> Result<CpuList> {
        let wanted = self.scope.cpus.as_ref();
        Ok(host.online_cpus()?.filter(|cpu| wanted.is_none_or(|wanted| wanted.contains(cpu))))
    }

    /// Refuses what would sample nothing, or the wrong thing.
    pub(super) fn check(&self, host: &Host, source: Source) -> Result<()> {
        if source == Source::Spe && !host.in_host_pid_namespace() {
            // Even a task's name and cgroup are found by its id.
            return Err(diagnosis::foreign_pid_namespace()
                .remedy("Share the host's (--pid=host, or hostPID: true)."));
        }
        if (self.needs_pids() || !self.scope.pids.is_empty()) && !host.in_host_pid_namespace() {
            return Err(diagnosis::foreign_pid_namespace());
        }
        if let Some(root) = self.host_root.as_ref().filter(|root| !root.is_dir()) {
            return Err(Kind::Failed
                .because(format!("--host-root {} is no folder", root.display()))
                .remedy("Give the folder where the host's / is mounted."));
        }
        let online = host.online_cpus()?;
        let offline =
            self.scope.cpus.clone().unwrap_or_default().filter(|cpu| !online.contains(cpu));
        if !offline.is_empty() {
            return Err(Kind::Unsupported
                .because(format!(
                    "-C names {}, which this machine does not have online",
                    offline.phrase()
                ))
                .remedy(format!("Choose from {online}.")));
        }
        for &pid in &self.scope.pids {
            match host.process_of(pid) {
                Some(process) if process == pid => {}
                Some(process) => {
                    return Err(Kind::Usage
                        .because(format!("{pid} is a thread of process {process}"))
                        .remedy(format!("Use -p {process} --by tid.")));
                }
                None => {
                    return Err(Kind::Failed
                        .because(format!("there is no process {pid}"))
                        .remedy("`pgrep NAME` finds a process's PID."));
                }
            }
        }
        Ok(())
    }
}
