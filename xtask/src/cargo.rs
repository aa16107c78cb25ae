//! Builds what the other tasks run, and runs things as root.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Cmd, Shell, cmd};

/// Builds the release binary alone, as `cargo install` would, and returns its path.
pub fn memsrc(sh: &Shell) -> Result<PathBuf> {
    executable(sh, "build --release --package memsrc --bin memsrc")
}

/// Builds `memsrc` and `workload`, and returns the folder that holds them.
pub fn programs(sh: &Shell) -> Result<PathBuf> {
    executable(sh, "build --release --package testbed --bin workload")?;
    Ok(memsrc(sh)?.parent().context("no folder")?.into())
}

/// Builds one of the test suites that plain `cargo test` leaves out, and returns its path.
pub fn suite(sh: &Shell, name: &str) -> Result<PathBuf> {
    executable(sh, &format!("test --no-run --package testbed --test {name}"))
}

/// The last executable that a cargo command builds.
pub fn executable(sh: &Shell, arguments: &str) -> Result<PathBuf> {
    let arguments = arguments.split(' ');
    let messages =
        cmd!(sh, "cargo {arguments...} --locked --message-format json-render-diagnostics")
            .quiet()
            .read()?;
    let path = messages.lines().rev().find_map(|line| {
        serde_json::from_str::<Value>(line).ok()?["executable"].as_str().map(PathBuf::from)
    });
    path.context("cargo built no executable")
}

/// `program` as root, through sudo if need be.
pub fn as_root(sh: &Shell, program: impl AsRef<Path>) -> Cmd<'_> {
    let program = program.as_ref();
    if rustix::process::geteuid().is_root() { sh.cmd(program) } else { sh.cmd("sudo").arg(program) }
        .quiet()
}

/// One of testbed's executables as root, told where the `programs` are.
pub fn testbed_as_root<'a>(sh: &'a Shell, programs: &Path, executable: &Path) -> Cmd<'a> {
    as_root(sh, "env").arg(format!("MEMSRC_BIN={}", programs.display())).arg(executable)
}
