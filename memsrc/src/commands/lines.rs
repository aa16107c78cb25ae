//! `memsrc lines`: the cache lines that cores take from each other.

use std::{path::PathBuf, process::ExitCode};

use super::{
    TextOrJson,
    input::{Input, Wanted},
    output::Output,
    run::RunArgs,
    view::OutputArgs,
};
use crate::{
    error::{Error, Kind, Result},
    host::Host,
    profile::{Contention, Key, Operations, Profile, Report, Run, Sampling, Sort},
    sampler::{Sampler, memory_sampling},
    selection::Selection,
    sites::Sites,
    views::{lines, summary},
};

const TABLE_LINES: usize = 10;
/// As in perf. It leaves out L1 hits, and so makes room for the loads that had to wait.
const DEFAULT_LDLAT: u16 = 30;

#[derive(clap::Args)]
pub struct Args {
    /// Read what `perf c2c record` or `perf mem record` wrote; - is standard input
    #[arg(short, long, value_name = "FILE", conflicts_with_all = ["duration", "command", "all_cpus", "host_root", "freq", "period", "ldlat", "l3missonly", "event"])]
    input: Option<PathBuf>,
    /// With -i: where a copy of the other machine's binaries is
    #[arg(long, value_name = "FOLDER", requires = "input")]
    symfs: Option<PathBuf>,
    /// The size of a line; 128 also joins the pairs that prefetchers fetch together
    #[arg(long, value_name = "BYTES", default_value = "64", value_parser = line_size)]
    line_size: u8,
    #[command(flatten)]
    run: RunArgs,
    #[command(flatten, next_help_heading = "View")]
    output: OutputArgs<TextOrJson>,
}

fn line_size(text: &str) -> Result<u8, &'static str> {
    text.trim().parse().ok().filter(|size| [64, 128].contains(size)).ok_or("expected 64 or 128")
}

pub async fn run(host: &Host, args: Args) -> Result<ExitCode> {
    let output = args.output.open()?;
    let mut options = args.run.options(&[Key::Tid, Key::Node]);
    if options.operations == Operations::Store {
        return Err(Kind::Usage
            .because("it is loads that show a line to be contended")
            .remedy("Leave out -t."));
    }
    if let Some(path) = &args.input {
        let output = output.sparing(path)?;
        let selection = Selection { scope: options.scope, operations: options.operations };
        let wanted = Wanted {
            selection,
            source: options.source,
            symfs: args.symfs.clone(),
            line_size: Some(args.line_size),
        };
        let (run, profile, sites) = Input::open(path)?.read(host, &[], wanted)?;
        check(&run.sampling)?;
        return args.show(run, &profile, sites, output).map(|()| ExitCode::SUCCESS);
    }
    (options.line_size, options.default_ldlat) = (Some(args.line_size), Some(DEFAULT_LDLAT));
    let start = || {
        if options.source.is_none() && options.events.is_empty() {
            options.source = Some(memory_sampling(host).map_err(|error| Error {
                cause: format!("contended lines take memory sampling, but {error}"),
                ..error
            })?);
        }
        let sampler = Sampler::start(host, &options)?;
        check(sampler.sampling()).map(|()| sampler)
    };
    let diverts = !args.output.is_table() && matches!(output, Output::Stdout);
    args.run
        .sample(host, start, diverts, |run, profile, sites| args.show(run, profile, sites, output))
        .await
}

fn check(sampling: &Sampling) -> Result<()> {
    if sampling.reports_contention() {
        return Ok(());
    }
    let (why, remedy) = sampling.why_no_contention();
    Err(Kind::Unsupported.because(format!("contended lines cannot be found: {why}")).remedy(remedy))
}

impl Args {
    fn show(
        &self,
        mut run: Run,
        profile: &Profile,
        mut sites: Option<Sites>,
        output: Output,
    ) -> Result<()> {
        let limit = self.output.limit_or(TABLE_LINES);
        let (lines, cut) =
            sites.as_mut().map(|sites| sites.worst_lines(None, limit)).unwrap_or_default();
        run.notes.extend(sites.iter().flat_map(Sites::notes));
        let contention = Contention {
            report: Report::new(run, profile, &[], Sort::Wait, None),
            line_size: self.line_size,
            lines,
            cut,
        };
        self.output.warn(&output, &summary::caveats(&contention.report));
        let width = output.width();
        output.write(|out| match self.output.format() {
            TextOrJson::Table => lines::write_table(&contention, width, out),
            TextOrJson::Json => lines::write_json(&contention, out),
        })
    }
}
