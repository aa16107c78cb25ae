//! The test suites: without privilege, as root on this machine, and in the VM.

use std::thread::ScopedJoinHandle;

use anyhow::{Result, anyhow, ensure};
use xshell::{Shell, cmd};

use crate::{
    cargo, ebpf,
    vm::{Guest, Hardware, KERNELS, NEWEST},
};

const RECORDINGS: &str = "../shared/recordings";
/// The tests that need one kernel, or are slow and do not depend on it.
const OF_ONE_KERNEL: [(&str, &str); 6] = [
    ("linux_5_10::", "5.10"),
    ("runtimes::", NEWEST),
    ("fleet::", NEWEST),
    ("a_million", "5.10"),
    ("count_nothing", "5.10"),
    ("pairings::", "6.1"),
];

pub fn all(sh: &Shell) -> Result<()> {
    // Downloads and the release build leave a core idle much of the time.
    let (kernels, other_shell) = (KERNELS.map(Into::into), sh.clone());
    let guests = std::thread::scope(|scope| {
        let guests = scope.spawn(move || guests(&other_shell, &kernels, |kernel| job(kernel, &[])));
        ebpf::check(sh)?;
        cmd!(sh, "cargo test --locked").run()?;
        real_recordings(sh)?;
        joined(guests)
    })?;
    let host = cargo::testbed_as_root(sh, &cargo::programs(sh)?).arg(cargo::suite(sh, "host")?);
    host.arg("--test-threads=1").run()?;
    run_at_once(guests)
}

fn joined<T>(thread: ScopedJoinHandle<'_, Result<T>>) -> Result<T> {
    thread.join().map_err(|_| anyhow!("a thread panicked"))?
}

/// Other people's files, which are not the project's to hold. docs/testing.md lists them.
fn real_recordings(sh: &Shell) -> Result<()> {
    let folder = sh.current_dir().join(RECORDINGS);
    if !folder.is_dir() {
        eprintln!("NOT TESTED: perf.data files from real machines, since {RECORDINGS} is absent");
        return Ok(());
    }
    Ok(cmd!(sh, "cargo test --locked --test files -- --ignored").env("RECORDINGS", folder).run()?)
}

/// One for each of the `kernels`, with its job.
pub fn guests(
    sh: &Shell,
    kernels: &[String],
    job: impl Fn(&str) -> String,
) -> Result<Vec<(String, Guest)>> {
    kernels.iter().map(|kernel| Ok((kernel.clone(), guest(sh, kernel, &job(kernel))?))).collect()
}

pub fn run_at_once(guests: Vec<(String, Guest)>) -> Result<()> {
    let run = |(kernel, guest): (String, Guest)| {
        ensure!(
            guest.run(|line| println!("[{kernel}] {line}"))?,
            "the tests failed on Linux {kernel}"
        );
        Ok(())
    };
    std::thread::scope(|scope| {
        let runs: Vec<_> =
            guests.into_iter().map(|guest| scope.spawn(move || run(guest))).collect();
        runs.into_iter().try_for_each(joined)
    })
}

/// The shell command that runs the VM suite.
pub fn job(kernel: &str, filters: &[String]) -> String {
    let others = OF_ONE_KERNEL.iter().filter(|(_, own)| *own != kernel);
    let skipped: Vec<_> = others.map(|(tests, _)| format!("--skip {tests}")).collect();
    format!("testbed --test-threads=1 --color=never {} {}", skipped.join(" "), filters.join(" "))
}

pub fn guest(sh: &Shell, kernel: &str, job: &str) -> Result<Guest> {
    Guest::new(sh, kernel, Hardware::Numa, &cargo::suite(sh, "vm")?, job)
}
