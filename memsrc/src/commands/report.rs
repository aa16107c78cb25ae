//! `memsrc report`: the views of `top`, from a file.

use std::{mem::ManuallyDrop, path::PathBuf, process::ExitCode};

use super::{
    input::{Input, InputArgs},
    view::ViewArgs,
};
use crate::{error::Result, host::Host};

#[derive(clap::Args)]
pub struct Args {
    /// What `perf mem record` or `memsrc top -o` wrote; - is standard input
    #[arg(default_value = "perf.data")]
    file: PathBuf,
    /// The file, as perf takes it
    #[arg(short, long, value_name = "FILE", conflicts_with = "file")]
    input: Option<PathBuf>,
    #[command(flatten)]
    select: InputArgs,
    #[command(flatten)]
    view: ViewArgs,
}

pub fn run(host: &Host, args: &Args) -> Result<ExitCode> {
    let path = args.input.as_ref().unwrap_or(&args.file);
    let output = args.view.open()?.sparing(path)?;
    let input = Input::open(path)?;
    let by = args.view.keys(input.keys());
    let (run, profile, _) = input.read(host, &by, args.select.wanted())?;
    args.view.sort.check(&run.sampling)?;
    // Freeing millions of rows just before the exit would take a tenth of the time.
    args.view.show(run, &ManuallyDrop::new(profile), &by, output).map(|()| ExitCode::SUCCESS)
}
