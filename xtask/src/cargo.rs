//! Builds what the other tasks run, and runs things as root.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Cmd, Shell, cmd};

/// Builds the release binary alone, as `cargo install` would, and returns its path.
pub fn memsrc(sh: &Shell) -> Result<PathBuf> {
    executable(sh, "build --release --package memsrc --bin memsrc")
}

/// With the same packages each time, the suites share one build of every dependency.
const TEST: &str =
    "test --profile tested --package memsrc --package memsrc-common --package testbed";

/// Builds `memsrc`, `workload` and `subject` for benchmarks, and returns the folder that holds them.
pub fn release_programs(sh: &Shell) -> Result<PathBuf> {
    executable(sh, "build --release --package testbed --bin workload")?;
    with_subject(sh, &memsrc(sh)?)
}

/// The same for tests.
pub fn tested_programs(sh: &Shell) -> Result<PathBuf> {
    with_subject(sh, &tested(sh, "workload")?)
}

/// Builds every suite with its programs, and returns the path of the one called `name`.
pub fn tested(sh: &Shell, name: &str) -> Result<PathBuf> {
    named_executable(sh, &format!("{TEST} --no-run --test *"), name)
}

/// `cargo test`, on that build.
pub fn test(sh: &Shell) -> Cmd<'_> {
    sh.cmd("cargo").args(TEST.split(' ')).arg("--locked")
}

fn with_subject(sh: &Shell, beside: &Path) -> Result<PathBuf> {
    let folder = beside.parent().context("no folder")?.to_owned();
    let frames = ["-fno-omit-frame-pointer", "-fno-optimize-sibling-calls", "-fno-shrink-wrap"];
    cmd!(sh, "gcc -O1 -g {frames...} -pthread -o {folder}/subject xtask/testbed/subject.c")
        .quiet()
        .run()?;
    Ok(folder)
}

/// Runs a cargo command that ends in the name of a target, and returns that target's executable.
pub fn executable(sh: &Shell, arguments: &str) -> Result<PathBuf> {
    named_executable(sh, arguments, arguments.rsplit(' ').next().unwrap_or_default())
}

fn named_executable(sh: &Shell, arguments: &str, name: &str) -> Result<PathBuf> {
    let arguments = arguments.split(' ');
    let messages =
        cmd!(sh, "cargo {arguments...} --locked --message-format json-render-diagnostics")
            .quiet()
            .read()?;
    let path = messages.lines().find_map(|line| {
        let message: Value = serde_json::from_str(line).ok()?;
        let path = message["executable"].as_str();
        path.filter(|_| message["target"]["name"] == name).map(PathBuf::from)
    });
    path.context("cargo built no executable")
}

/// `program` as root, through sudo if need be.
pub fn as_root(sh: &Shell, program: impl AsRef<Path>) -> Cmd<'_> {
    let program = program.as_ref();
    if rustix::process::geteuid().is_root() { sh.cmd(program) } else { sh.cmd("sudo").arg(program) }
        .quiet()
}

/// `env` as root, to run one of testbed's executables and tell it where the `programs` are.
pub fn testbed_as_root<'a>(sh: &'a Shell, programs: &Path) -> Cmd<'a> {
    as_root(sh, "env").arg(format!("MEMSRC_BIN={}", programs.display()))
}
