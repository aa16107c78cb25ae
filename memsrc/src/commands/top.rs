//! `memsrc top`: sample, then show.

use std::{
    ffi::OsString,
    future::pending,
    io::{self, IsTerminal},
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};

use super::{
    child::Child,
    options::{Choice, SamplingArgs, ScopeArgs, duration, number},
    output::{self, Output},
    screen,
    signals::Signals,
};
use crate::{
    error::Result,
    host::Host,
    profile::{Key, Profile, Report, Sort},
    sampler::{Limits, Sampler},
    views::{self, Format},
};

const DEFAULT_DURATION: Duration = Duration::from_secs(5);
const TABLE_ROWS: usize = 20;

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

#[derive(clap::Args)]
#[command(next_help_heading = "View")]
struct ViewArgs {
    /// What a row is [default: pid; on the live screen, pod or container if there are any]
    #[arg(long, value_name = "KEY,…", value_delimiter = ',', ignore_case = true, value_parser = Choice::<Key>::new())]
    by: Vec<Key>,
    /// What ranks the rows
    #[arg(long, default_value = "wait", ignore_case = true, value_parser = Choice::<Sort>::new())]
    sort: Sort,
    /// Show this many rows and add up the rest; 0 shows all [default: 20 in a table, else all]
    #[arg(short = 'n', long, value_name = "ROWS", value_parser = number(0, usize::MAX))]
    limit: Option<usize>,
    /// How to write the report [default: table; with -o, json, or csv for .csv and table for .txt]
    #[arg(long, ignore_case = true, value_parser = Choice::<Format>::new())]
    format: Option<Format>,
    /// Write the report to this file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl ViewArgs {
    fn keys(&self) -> Vec<Key> {
        let firsts =
            self.by.iter().enumerate().filter(|(index, key)| !self.by[..*index].contains(key));
        firsts.map(|(_, key)| *key).collect()
    }

    fn format(&self) -> Format {
        let extension = self
            .output
            .as_ref()
            .map(|path| path.extension().unwrap_or_default().to_ascii_lowercase());
        self.format.unwrap_or(match extension {
            Some(extension) if extension == "csv" => Format::Csv,
            Some(extension) if extension != "txt" => Format::Json,
            _ => Format::Table,
        })
    }

    fn limit(&self) -> Option<usize> {
        self.limit
            .or((self.format() == Format::Table).then_some(TABLE_ROWS))
            .filter(|&rows| rows > 0)
    }
}

pub async fn run(host: &Host, args: Args) -> Result<ExitCode> {
    let view = &args.view;
    let asks_for_report = args.duration.is_some()
        || !args.command.is_empty()
        || view.format.is_some()
        || view.output.is_some();
    if !asks_for_report && screen::is_possible() {
        let options = args.sampling.options(&args.scope, &view.keys());
        return screen::run(host, options, view.sort, view.limit.filter(|&rows| rows > 0)).await;
    }
    report(host, args).await
}

async fn report(host: &Host, args: Args) -> Result<ExitCode> {
    let format = args.view.format();
    let keys = if args.view.by.is_empty() { vec![Key::Pid] } else { args.view.keys() };
    let output = Output::to(args.view.output.as_deref())?;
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

    let divert_output = format != Format::Table && matches!(output, Output::Stdout);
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
    let reported = sampler.stop(&mut profile).and_then(|run| {
        let report = Report::new(run, &profile, &keys, args.view.sort, args.view.limit());
        if format != Format::Table || !matches!(output, Output::Stdout) {
            for caveat in views::summary::caveats(&report) {
                output::tell(&caveat);
            }
        }
        let width = output.width();
        output.write(|out| format.write(&report, width, out))
    });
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
