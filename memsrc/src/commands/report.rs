//! `memsrc report`: the views of `top`, from a file.

use std::{path::PathBuf, process::ExitCode};

use super::{
    input::{Input, InputArgs},
    view::ViewArgs,
};
use crate::{error::Result, host::Host, profile::Key};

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
    let by = args.view.keys(input.keys().unwrap_or(&[Key::Pid]));
    let (run, profile, _) = input.read(host, &by, args.select.wanted())?;
    args.view.sort.check(&run.sampling)?;
    args.view.show(run, &profile, &by, output).map(|()| ExitCode::SUCCESS)
}
