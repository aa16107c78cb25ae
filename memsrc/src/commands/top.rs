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
    signals::Signals,
};
use crate::{
    error::{Kind, Result},
    host::Host,
    profile::{Key, Profile, Report, Sampling, Scope, Sort, Source},
    sampler::{Limits, Sampler},
    views::{self, Format},
};

const DEFAULT_DURATION: Duration = Duration::from_secs(5);
const TABLE_ROWS: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// How long to sample: 10, 500ms, 5m [default: 5 s, or until the command exits]
    #[arg(short, long, value_parser = duration)]
    duration: Option<Duration>,
    /// Run this command, and sample only it and its descendants
    #[arg(last = true, conflicts_with = "pid")]
    command: Vec<OsString>,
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
    /// What a row is
    #[arg(long, value_name = "KEY,…", default_value = "pid", value_delimiter = ',', ignore_case = true, value_parser = Choice::<Key>::new())]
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
    let (keys, format) = (args.view.keys(), args.view.format());
    let output = Output::to(args.view.output.as_deref())?;
    let mut signals = Signals::listen()?;
    let limits = Limits::now();
    let command = args.command.first().map(|program| program.to_string_lossy().into_owned());
    let scope = Scope { command, ..args.scope.scope() };
    let mut sampler = Sampler::start(host, &args.sampling.options(scope, &keys))?;
    check_sort(args.view.sort, sampler.sampling())?;

    let divert_output = format != Format::Table && matches!(output, Output::Stdout);
    let spawn = |(program, args)| Child::spawn(program, args, limits, divert_output);
    let mut child = args.command.split_first().map(spawn).transpose()?;
    let duration = args.duration.or(child.is_none().then_some(DEFAULT_DURATION));
    if let (Some(duration), true) = (duration, io::stderr().is_terminal()) {
        let sampling = views::describe_sampling(sampler.sampling());
        output::tell(&format!(
            "{sampling}, for {}; Ctrl-C ends it sooner.",
            humantime::format_duration(duration)
        ));
    }

    let mut profile = Profile::default();
    let ending = sample(&mut sampler, &mut profile, duration, &mut signals, child.as_mut()).await;
    let reported = sampler.stop(&mut profile).and_then(|run| {
        let report = Report::new(run, profile, &keys, args.view.sort, args.view.limit());
        if format != Format::Table || !matches!(output, Output::Stdout) {
            for caveat in views::caveats(&report) {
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

fn check_sort(sort: Sort, sampling: &Sampling) -> Result<()> {
    let missing = match sort {
        Sort::Latency | Sort::P99 if sampling.main_op() != memsrc_common::Op::Load => {
            "load latency"
        }
        Sort::Hitm if !sampling.reported.hitm => "HITM",
        _ => return Ok(()),
    };
    let source =
        if sampling.source == Source::Faults { "page faults have" } else { "these samples have" };
    Err(Kind::Unsupported
        .because(format!("{source} no {missing} to sort by"))
        .remedy("Leave out --sort."))
}
