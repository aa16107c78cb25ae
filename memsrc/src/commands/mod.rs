//! The command line: one module for each command.

mod child;
mod decode;
mod diff;
mod doctor;
mod input;
mod lines;
mod options;
mod output;
mod report;
mod run;
mod screen;
mod self_test;
mod serve;
mod signals;
mod top;
mod view;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};

use crate::{
    error::{Context, Result},
    host::Host,
    text,
};

/// Shows where this machine's memory accesses come from, and who waits for them.
#[derive(Parser)]
#[command(version, max_term_width = 100, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Log what the loader and the kernel program do
    #[arg(short, long, global = true, display_order = 900)]
    verbose: bool,
}

const EXAMPLES: &str = "\
Examples:
  sudo memsrc top                 Who waits for memory, live
  sudo memsrc top -d 10           One report, over ten seconds
  sudo memsrc top -- make -j8     The same for one command and its descendants
  sudo memsrc top --by symbol     Which functions; also line, mapping and object
  sudo memsrc lines -p 812        Contended cache lines, with their fields and code
  sudo memsrc doctor              What this machine can sample
  memsrc report perf.data         The same views from what `perf mem record` wrote
  memsrc diff old.json new.json   What changed between two runs of `top -o`

Exit status: 0 done, 1 failed, 2 wrong usage, 3 this machine cannot do it, 4 not permitted,
5 a regression.";

#[derive(clap::Subcommand)]
enum Command {
    /// Sample memory accesses and show who makes them
    Top(Box<top::Args>),
    /// Find the cache lines that cores take from each other, and tell false sharing from true
    Lines(Box<lines::Args>),
    /// Show a perf.data file or a saved report
    Report(Box<report::Args>),
    /// Say what changed between two such files, and whether it is more than noise
    Diff(Box<diff::Args>),
    /// Sample all the time, and export the counts to Prometheus
    Serve(Box<serve::Args>),
    /// Say what this machine can sample, what it cannot, and what to change
    Doctor(doctor::Args),
    /// Explain data_src words
    #[expect(clippy::doc_markdown, reason = "help is plain text")]
    Decode(decode::Args),
}

/// The formats of a command whose result is no report.
#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
enum TextOrJson {
    #[default]
    Table,
    Json,
}

/// The command line's definition, from which man pages and completions are made.
pub fn command() -> clap::Command {
    Cli::command().mut_subcommand("serve", serve::adapt)
}

/// Runs the command in this process's arguments.
pub fn main() -> ExitCode {
    let cli = Cli::from_arg_matches(&command().get_matches()).unwrap_or_else(|error| error.exit());
    if cli.verbose {
        env_logger::Builder::new().filter_module("memsrc", log::LevelFilter::Debug).init();
    }
    run(cli.command).unwrap_or_else(|error| {
        output::tell(&text::explain(&error));
        ExitCode::from(error.kind as u8)
    })
}

fn run(command: Command) -> Result<ExitCode> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().cannot("start")?;
    let host = Host::this();
    runtime.block_on(async {
        match command {
            Command::Top(args) => top::run(&host, *args).await,
            Command::Report(args) => report::run(&host, &args),
            Command::Diff(args) => diff::run(&host, &args),
            Command::Lines(args) => lines::run(&host, *args).await,
            Command::Serve(args) => serve::run(&host, *args).await,
            Command::Doctor(args) => doctor::run(&host, &args).await,
            Command::Decode(args) => decode::run(&args),
        }
    })
}
