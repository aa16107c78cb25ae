//! Builds what the other tasks run, and runs things as root.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Cmd, Shell, cmd};

/// Builds the release binary alone, as `cargo install` would, and returns its path.
pub fn memsrc(sh: &Shell) -> Result<PathBuf> {
    executable(sh, "build --release --package memsrc --bin memsrc")
}

/// Builds `memsrc`, `workload` and `subject`, and returns the folder that holds them.
pub fn programs(sh: &Shell) -> Result<PathBuf> {
    executable(sh, "build --release --package testbed --bin workload")?;
    let folder = memsrc(sh)?.parent().context("no folder")?.to_owned();
    let frames = ["-fno-omit-frame-pointer", "-fno-optimize-sibling-calls", "-fno-shrink-wrap"];
    cmd!(sh, "gcc -O1 -g {frames...} -pthread -o {folder}/subject xtask/testbed/subject.c")
        .quiet()
        .run()?;
    Ok(folder)
}

/// Builds one of the test suites that plain `cargo test` leaves out, and returns its path.
pub fn suite(sh: &Shell, name: &str) -> Result<PathBuf> {
    executable(sh, &format!("test --no-run --package testbed --test {name}"))
}

/// Runs a cargo command that ends in the name of a target, and returns that target's executable.
pub fn executable(sh: &Shell, arguments: &str) -> Result<PathBuf> {
    let arguments: Vec<_> = arguments.split(' ').collect();
    let name = arguments.last().copied();
    let messages =
        cmd!(sh, "cargo {arguments...} --locked --message-format json-render-diagnostics")
            .quiet()
            .read()?;
    let path = messages.lines().find_map(|line| {
        let message: Value = serde_json::from_str(line).ok()?;
        let path = message["executable"].as_str();
        path.filter(|_| message["target"]["name"].as_str() == name).map(PathBuf::from)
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
