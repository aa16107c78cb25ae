//! Builds, tests and benchmarks memsrc. Each task sets up what it needs under `target/`.

mod bench;
mod cargo;
mod debian;
mod dist;
mod ebpf;
mod mutants;
mod test;
mod vm;

use std::{os::unix::process::CommandExt, path::Path, process::Command};

use anyhow::{Context, Result};
use clap::{Parser, builder::PossibleValuesParser};
use xshell::{Shell, cmd};

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build memsrc and run it as root
    #[command(disable_help_flag = true)]
    Run {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Run every test: without privilege, as root, and in the VM
    Test,
    /// Run the tests that need the simulated PMU
    Vm {
        #[arg(long, value_parser = vm::KERNELS, default_values = vm::KERNELS)]
        kernel: Vec<String>,
        /// Run this shell script in the guest instead
        #[arg(long, conflicts_with = "filters")]
        script: Option<String>,
        /// Only the tests whose names contain one of these
        filters: Vec<String>,
    },
    /// Cross-build for aarch64, and test that under emulation
    Arm64,
    /// Show that the VM's tests fail when a safeguard is taken out
    Mutants,
    /// Measure memsrc beside perf and bpftrace
    Bench {
        /// Only these benchmarks
        #[arg(value_parser = PossibleValuesParser::new(bench::names()))]
        only: Vec<String>,
    },
    /// Make a .deb, an .rpm and a tarball in target/dist
    Dist,
    /// Run clippy on every crate and its tests, with warnings denied
    Clippy,
    /// Rebuild the committed kernel program
    BuildEbpf,
}

fn main() -> Result<()> {
    let task = Task::parse();
    let sh = Shell::new()?;
    sh.change_dir(Path::new(env!("CARGO_MANIFEST_DIR")).parent().context("no workspace")?);
    match task {
        Task::Run { arguments } => {
            let memsrc = cargo::memsrc(&sh)?;
            let mut command = Command::from(cargo::as_root(&sh, memsrc).args(arguments));
            Err(command.current_dir(std::env::current_dir()?).exec()).context("run memsrc as root")
        }
        Task::Test => test::all(&sh),
        Task::Vm { kernel, script, filters } => {
            let job = |kernel: &str| script.clone().unwrap_or_else(|| test::job(kernel, &filters));
            test::run_at_once(&sh, test::images(&sh, &kernel)?, job)
        }
        Task::Arm64 => vm::arm64::run(&sh),
        Task::Mutants => mutants::run(&sh),
        Task::Bench { only } => bench::run(&sh, &only),
        Task::Dist => dist::run(&sh),
        Task::Clippy => {
            cmd!(sh, "cargo clippy --locked --workspace --all-targets -- --deny warnings").run()?;
            cmd!(sh, "cargo clippy --locked --package testbed --test * -- --deny warnings")
                .run()?;
            ebpf::clippy(&sh)
        }
        Task::BuildEbpf => ebpf::build(&sh),
    }
}
