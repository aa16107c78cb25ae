//! One run of the sampler: for some time, or for as long as a command takes.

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
    output,
    signals::Signals,
};
use crate::{
    error::Result,
    host::Host,
    profile::{Key, Profile, Run},
    sampler::{Limits, Options, Sampler},
    sites::Sites,
};

const DEFAULT_DURATION: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct RunArgs {
    /// How long to sample: 10, 500ms, 5m [default: 5 s, or until the command exits]
    #[arg(short, long, value_parser = duration)]
    duration: Option<Duration>,
    /// Run this command, and sample only it and its descendants
    #[arg(trailing_var_arg = true, conflicts_with = "pid")]
    command: Vec<OsString>,
    /// Sample the whole machine while the command runs
    #[arg(short = 'a', long, conflicts_with = "pid")]
    all_cpus: bool,
    #[command(flatten)]
    scope: ScopeArgs,
    #[command(flatten)]
    sampling: SamplingArgs,
}

impl RunArgs {
    pub fn has_an_end(&self) -> bool {
        self.duration.is_some() || !self.command.is_empty()
    }

    pub fn options(&self, keys: &[Key]) -> Options {
        let mut options = self.sampling.options(&self.scope, keys);
        let program = self.command.first().filter(|_| !self.all_cpus);
        options.scope.command = program.map(|program| program.to_string_lossy().into_owned());
        options
    }

    /// With `divert_output`, the command prints to standard error.
    pub async fn sample(
        &self,
        host: &Host,
        start: impl FnOnce() -> Result<Sampler>,
        divert_output: bool,
        show: impl FnOnce(Run, &Profile, Option<Sites>) -> Result<()>,
    ) -> Result<ExitCode> {
        let mut signals = Signals::listen(host)?;
        let limits = Limits::now();
        let mut sampler = start()?;
        let spawn = |(program, args)| Child::spawn(program, args, limits, divert_output);
        let mut child = self.command.split_first().map(spawn).transpose()?;
        let duration = self.duration.or(child.is_none().then_some(DEFAULT_DURATION));
        if let (Some(duration), true) = (duration, io::stderr().is_terminal()) {
            let sampling = sampler.sampling().to_string();
            output::tell(&format!(
                "{sampling}, for {}; Ctrl-C ends it sooner.",
                humantime::format_duration(duration)
            ));
        }

        let mut profile = Profile::default();
        let ending =
            until_the_end(&mut sampler, &mut profile, duration, &mut signals, child.as_mut()).await;
        let shown = sampler.stop(&mut profile).and_then(|(run, sites)| show(run, &profile, sites));
        if let Some(child) = child {
            child.terminate().await;
        }
        shown.and(ending)
    }
}

/// Samples until something ends the run, and returns the exit status that goes with that.
async fn until_the_end(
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
