//! `memsrc top`: sample, then show.

use std::{
    ffi::OsString,
    future::pending,
    io::{self, IsTerminal},
    process::ExitCode,
    time::Duration,
};

use super::{
    child::Child,
    options::{SamplingArgs, ScopeArgs, duration},
    output::{self, Output},
    screen,
    signals::Signals,
    view::ViewArgs,
};
use crate::{
    error::Result,
    host::Host,
    profile::{Key, Profile},
    sampler::{Limits, Sampler},
    views,
};

const DEFAULT_DURATION: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    /// How long to sample: 10, 500ms, 5m [default: the live screen on a terminal, else 5 s or until the command exits]
    #[arg(short, long, value_parser = duration)]
    duration: Option<Duration>,
    /// Run this command, and sample only it and its descendants
    #[arg(trailing_var_arg = true, conflicts_with = "pid")]
    command: Vec<OsString>,
    /// Sample the whole machine while the command runs
    #[arg(short = 'a', long)]
    all_cpus: bool,
    #[command(flatten)]
    scope: ScopeArgs,
    #[command(flatten)]
    sampling: SamplingArgs,
    #[command(flatten)]
    view: ViewArgs,
}

pub async fn run(host: &Host, args: Args) -> Result<ExitCode> {
    let view = &args.view;
    let asks_for_report =
        args.duration.is_some() || !args.command.is_empty() || view.output.is_given();
    if !asks_for_report && screen::is_possible() {
        let options = args.sampling.options(&args.scope, &view.by.or(&[]));
        return screen::run(host, options, view.sort, view.output.limit.filter(|&rows| rows > 0))
            .await;
    }
    report(host, args).await
}

async fn report(host: &Host, args: Args) -> Result<ExitCode> {
    let keys = args.view.by.or(&[Key::Pid]);
    let output = args.view.output.open()?;
    let mut signals = Signals::listen(host)?;
    let limits = Limits::now();
    let mut options = args.sampling.options(&args.scope, &keys);
    options.scope.command = args
        .command
        .first()
        .filter(|_| !args.all_cpus)
        .map(|program| program.to_string_lossy().into_owned());
    let mut sampler = Sampler::start(host, &options)?;
    args.view.sort.check(sampler.sampling())?;

    let divert_output = !args.view.output.is_table() && matches!(output, Output::Stdout);
    let spawn = |(program, args)| Child::spawn(program, args, limits, divert_output);
    let mut child = args.command.split_first().map(spawn).transpose()?;
    let duration = args.duration.or(child.is_none().then_some(DEFAULT_DURATION));
    if let (Some(duration), true) = (duration, io::stderr().is_terminal()) {
        let sampling = views::summary::sampling(sampler.sampling());
        output::tell(&format!(
            "{sampling}, for {}; Ctrl-C ends it sooner.",
            humantime::format_duration(duration)
        ));
    }

    let mut profile = Profile::default();
    let ending = sample(&mut sampler, &mut profile, duration, &mut signals, child.as_mut()).await;
    let reported =
        sampler.stop(&mut profile).and_then(|run| args.view.show(run, &profile, &keys, output));
    if let Some(child) = child {
        child.terminate().await;
    }
    reported.and(ending)
}

/// Samples until something ends the run, and returns the exit status that goes with that.
async fn sample(
    sampler: &mut Sampler,
    profile: &mut Profile,
    duration: Option<Duration>,
    signals: &mut Signals,
    child: Option<&mut Child>,
) -> Result<ExitCode> {
    let mut exited = std::pin::pin!(async {
        match child {
            Some(child) => child.exited().await,
            None => pending().await,
        }
    });
    let mut elapsed = std::pin::pin!(tokio::time::sleep(duration.unwrap_or(Duration::MAX)));
    loop {
        tokio::select! {
            // Ctrl-C also ends the command, which must not turn it into a failure.
            biased;
            () = signals.received() => return Ok(ExitCode::SUCCESS),
            status = &mut exited => return status,
            () = &mut elapsed => return Ok(ExitCode::SUCCESS),
            worked = sampler.work(profile) => worked?,
        }
    }
}
