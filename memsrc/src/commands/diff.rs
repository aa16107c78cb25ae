//! `memsrc diff`: what changed between two files.

use std::{path::PathBuf, process::ExitCode};

use super::{
    input::{Input, InputArgs},
    output,
    view::{KeyArgs, OutputArgs},
};
use crate::{
    diff::Diff,
    error::{Kind, Result},
    host::Host,
    profile::Key,
    views::diff::{self as view, Format},
};

const REGRESSION: u8 = 5;

#[derive(clap::Args)]
pub struct Args {
    /// A perf.data file or a saved report; - is standard input
    before: PathBuf,
    /// Another
    after: PathBuf,
    /// Exit with status 5 if anything got worse
    #[arg(long)]
    fail_on_regression: bool,
    /// How much a figure must grow, in percent of itself, to be a regression
    #[arg(long, value_name = "PERCENT", default_value = "5", value_parser = percent)]
    min_effect: f64,
    #[command(flatten)]
    select: InputArgs,
    #[command(flatten, next_help_heading = "View")]
    by: KeyArgs,
    #[command(flatten)]
    output: OutputArgs<Format>,
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().trim_end_matches('%').trim_end().parse().ok();
    number
        .filter(|number| (0.0..1e9).contains(number))
        .ok_or("expected a percentage such as 5 or 2.5")
}

pub fn run(host: &Host, args: &Args) -> Result<ExitCode> {
    if args.before == *"-" && args.after == *"-" {
        return Err(Kind::Usage
            .because("standard input can be only one of the files")
            .remedy("Give the other's path."));
    }
    let output = args.output.open()?.sparing(&args.before)?.sparing(&args.after)?;
    let inputs = [Input::open(&args.before)?, Input::open(&args.after)?];
    let by = args.by.or(&common_keys(&inputs));
    let [before, after] = inputs.map(|input| {
        input.read(host, &by, args.select.wanted()).map(|(run, profile, _)| (run, profile))
    });
    let diff = Diff::new(before?, after?, &by, args.min_effect / 100.0)?;

    args.output.warn(&output, &view::caveats(&diff));
    let width = output.width();
    output.write(|out| args.output.format().write(&diff, args.output.limit(), width, out))?;
    if !args.fail_on_regression {
        return Ok(ExitCode::SUCCESS);
    }
    if !diff.total.changes.iter().any(|change| change.metric.is_cost()) {
        return Err(Kind::Failed
            .because("too few samples were taken, or too many lost, to rule out a regression")
            .remedy("Sample for longer, or give `perf record` a larger -m."));
    }
    if diff.regressions() == 0 {
        return Ok(ExitCode::SUCCESS);
    }
    output::tell(&view::conclusion(&diff));
    Ok(REGRESSION.into())
}

/// Those of a saved report that the other file has too.
fn common_keys(inputs: &[Input; 2]) -> Vec<Key> {
    let shared = |keys: &[Key]| -> Vec<_> {
        keys.iter().copied().filter(|&key| inputs.iter().all(|input| input.offers(key))).collect()
    };
    let mut candidates = inputs.iter().filter_map(Input::keys).map(shared);
    candidates.find(|keys| !keys.is_empty()).unwrap_or_else(|| vec![Key::Pid])
}
