//! `memsrc top`: sample, then show.

use std::process::ExitCode;

use super::{output::Output, run::RunArgs, screen, view::ViewArgs};
use crate::{error::Result, host::Host, sampler::Sampler};

#[derive(clap::Args)]
#[command(
    after_help = "On a terminal, without -d, -o, --format or a command, this is the live screen."
)]
pub struct Args {
    #[command(flatten)]
    run: RunArgs,
    #[command(flatten)]
    view: ViewArgs,
}

pub async fn run(host: &Host, Args { run, view }: Args) -> Result<ExitCode> {
    if !run.has_an_end() && !view.output.is_given() && screen::is_possible() {
        let limit = view.output.limit.filter(|&rows| rows > 0);
        return screen::run(host, run.options(&view.by.or(&[])), view.sort, limit).await;
    }
    let (keys, output) = (view.keys(None), view.open()?);
    let start = || {
        let sampler = Sampler::start(host, &run.options(&keys))?;
        view.sort.check(sampler.sampling()).map(|()| sampler)
    };
    let diverts = !view.output.is_table() && matches!(output, Output::Stdout);
    run.sample(host, start, diverts, |run, profile, _| view.show(run, profile, &keys, output)).await
}
