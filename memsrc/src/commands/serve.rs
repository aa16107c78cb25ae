//! `memsrc serve`: samples for as long as it runs, and answers Prometheus.

use std::{
    net::SocketAddr,
    process::ExitCode,
    time::{Duration, Instant},
};

use bytes::Bytes;
use clap::{ArgAction, builder::BoolishValueParser};
use memsrc_common::Op;
use rustix::thread::{
    CapabilitySet, CapabilitySets, capabilities, set_capabilities, set_no_new_privs,
};
use tokio::{net::TcpListener, signal::unix::SignalKind, sync::mpsc};

use super::{
    options::{SamplingArgs, ScopeArgs, duration, number},
    output,
    signals::Signals,
};
use crate::{
    error::{Context, Error, Kind, Result},
    exporter::{
        Encoding, Metrics, Retention, Status,
        http::{self, Question},
    },
    host::{self, Host},
    profile::{Key, Profile},
    sampler::{Options, Pace, Sampler},
};

const PORT: u16 = 9745;
/// Questions within this time get the same answer, so that asking often costs little.
const FRESH: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    /// Where to listen; a port alone means loopback
    #[arg(long, value_name = "ADDRESS:PORT", default_value_t = SocketAddr::from(([127, 0, 0, 1], PORT)), value_parser = address)]
    listen: SocketAddr,
    /// Cgroups past this many are added up as "other"
    #[arg(long, value_name = "N", default_value = "2000", value_parser = number(0, 100_000_usize))]
    max_cgroups: usize,
    /// How long a cgroup's series outlive it
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration)]
    grace: Duration,
    /// Give each cgroup its own latency histograms, which is 26 more series a level
    #[arg(long)]
    cgroup_histograms: bool,
    #[command(flatten)]
    scope: ScopeArgs,
    #[command(flatten)]
    sampling: SamplingArgs,
}

/// Lets each option come from `MEMSRC_` and its name, and mends the help that `top` shares.
pub fn adapt(command: clap::Command) -> clap::Command {
    let command = command.mut_args(|arg| {
        let name =
            arg.get_long().map(|long| format!("MEMSRC_{}", long.replace('-', "_").to_uppercase()));
        let is_switch = matches!(arg.get_action(), ArgAction::SetTrue);
        // An empty variable, or a switch that is off, is as good as none and conflicts with nothing.
        let is_off = |value: String| match value.trim().to_lowercase().as_str() {
            "" => true,
            "0" | "false" | "no" | "off" => is_switch,
            _ => false,
        };
        let name = name.filter(|name| !std::env::var(name).is_ok_and(is_off));
        let arg = if is_switch { arg.value_parser(BoolishValueParser::new()) } else { arg };
        name.into_iter().fold(arg, |arg, name| arg.env(name).hide_env_values(true))
    });
    let frequency = Pace::AlwaysOn.frequency();
    command
        .mut_arg("source", |arg| arg.help("Where samples come from; auto never takes page faults"))
        .mut_arg("ldlat", |arg| arg.help("PEBS, SPE, Zen 5: only loads slower than this [default: 3, which is all]"))
        .mut_arg("freq", |arg| arg.help(format!("Samples a second for each event on each CPU [default: {frequency}; every page fault]")))
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.trim().to_lowercase().replace("localhost", "127.0.0.1");
    let port_alone = text.parse().map(|port| SocketAddr::from(([127, 0, 0, 1], port)));
    port_alone
        .or_else(|_| text.parse())
        .map_err(|_| "expected a port, or an address such as 0.0.0.0:9745 or [::]:9745")
}

pub async fn run(host: &Host, args: Args) -> Result<ExitCode> {
    let mut ends = Signals::of(&[SignalKind::interrupt(), SignalKind::terminate()])?;
    let listener =
        TcpListener::bind(args.listen).await.cannot(format_args!("listen on {}", args.listen));
    let listener =
        listener.map_err(|error| error.remedy("Choose another address with --listen."))?;
    let options =
        Options { pace: Pace::AlwaysOn, ..args.sampling.options(&args.scope, &[Key::Cgroup]) };
    let sampler = start(host, &options)?;
    if args.cgroup_histograms && sampler.sampling().main_op() != Op::Load {
        return Err(Kind::Unsupported
            .because("these samples have no load latency for histograms")
            .remedy("Leave out --cgroup-histograms."));
    }
    shed_privileges(host).cannot("give up privileges")?;
    let address = listener.local_addr().cannot("listen")?;
    output::tell(&format!("{}; serving http://{address}/metrics", sampler.sampling()));

    let retention = Retention {
        most_cgroups: args.max_cgroups,
        grace: args.grace,
        histograms_by_cgroup: args.cgroup_histograms,
    };
    let mut exporter = Exporter::new(sampler, retention);
    let (asker, mut questions) = mpsc::channel(http::MOST_CONNECTIONS);
    tokio::spawn(http::serve(listener, asker));
    loop {
        tokio::select! {
            () = ends.received() => return Ok(ExitCode::SUCCESS),
            Some(question) = questions.recv() => exporter.answer(question)?,
            worked = exporter.sampler.work(&mut exporter.samples) => {
                worked?;
                exporter.take_in_samples()?;
            }
        }
    }
}

/// A fleet's graphs must not turn from loads into page faults by themselves.
fn start(host: &Host, options: &Options) -> Result<Sampler> {
    let chosen = options.source.is_some() || !options.events.is_empty();
    Sampler::start_without_faults(host, options).map_err(|error| {
        match (error.kind, &error.remedy) {
            (Kind::Unsupported, Some(remedy)) if !chosen => {
                let remedy =
                    format!("{remedy} To export page faults instead, give --source faults.");
                Error { remedy: Some(remedy), ..error }
            }
            _ => error,
        }
    })
}

/// Keeps what following CPUs and reading names take.
fn shed_privileges(host: &Host) -> rustix::io::Result<()> {
    let mut needed = CapabilitySet::BPF | CapabilitySet::PERFMON | CapabilitySet::DAC_READ_SEARCH;
    let held = capabilities(None)?.effective;
    // It stands in for the first two, and Debian's highest paranoia demands it for any new event.
    if !held.contains(CapabilitySet::BPF | CapabilitySet::PERFMON) || host.paranoia() > Some(2) {
        needed |= CapabilitySet::SYS_ADMIN;
    }
    let kept = held & needed;
    set_capabilities(
        None,
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() },
    )?;
    set_no_new_privs(true)
}

struct Exporter {
    sampler: Sampler,
    /// Drained, and not yet in the metrics.
    samples: Profile,
    metrics: Metrics,
    /// The sampler's clock at the last update of the metrics, and the real one.
    updated: (Duration, Option<Instant>),
    rendered: Vec<(Encoding, Bytes)>,
    notes: Vec<String>,
}

impl Exporter {
    fn new(sampler: Sampler, retention: Retention) -> Self {
        let metrics = Metrics::new(sampler.sampling().clone(), retention);
        let (updated, rendered, notes) = Default::default();
        Self { sampler, samples: Profile::default(), metrics, updated, rendered, notes }
    }

    fn answer(&mut self, question: Question) -> Result<()> {
        if self.updated.1.is_none_or(|updated| updated.elapsed() > FRESH) {
            self.sampler.drain(&mut self.samples)?;
            self.take_in_samples()?;
        }
        // A client that has left needs no answer.
        match question {
            Question::IsSampling(reply) => _ = reply.send(self.sampler.running_cpus() > 0),
            Question::Metrics(encoding, reply) => _ = reply.send(self.render(encoding)?),
        }
        Ok(())
    }

    fn render(&mut self, encoding: Encoding) -> Result<Bytes> {
        if let Some((_, text)) = self.rendered.iter().find(|(done, _)| *done == encoding) {
            return Ok(text.clone());
        }
        let text = self.metrics.render(encoding).cannot("write the metrics")?;
        self.rendered.push((encoding, text.clone()));
        Ok(text)
    }

    /// Updates the metrics if there has been a drain.
    fn take_in_samples(&mut self) -> Result<()> {
        if self.sampler.duration() == self.updated.0 {
            return Ok(());
        }
        let (run, now) = (self.sampler.run()?, Instant::now());
        let status = Status {
            not_memory: run.not_memory,
            lost: run.lost,
            running_cpus: self.sampler.running_cpus(),
            own_cpu: host::own_cpu(),
        };
        let alive = |id| self.sampler.cgroups()?.alive(id);
        self.metrics.update(&std::mem::take(&mut self.samples), status, now, alive);
        self.updated = (run.duration, Some(now));
        self.rendered.clear();
        for note in run.notes.iter().filter(|note| !self.notes.contains(note)) {
            output::tell(note);
        }
        self.notes = run.notes;
        Ok(())
    }
}
