//! The test suites: without privilege, as root on this machine, and in the VM.

use std::thread::ScopedJoinHandle;

use anyhow::{Result, anyhow, ensure};
use xshell::Shell;

use crate::{
    cargo, ebpf,
    vm::{Guest, Hardware, Image, KERNELS, NEWEST},
};

const RECORDINGS: &str = "../shared/recordings";
/// The tests that need one kernel, or are slow and do not depend on it.
const OF_ONE_KERNEL: [(&str, &[&str]); 3] = [
    (NEWEST, &["runtimes::", "fleet::", "cgroups_execs"]),
    (
        "6.1",
        &[
            "pairings::hybrid",
            "pairings::pebs",
            "pairings::power",
            "pairings::spe",
            "pairings::faults",
            "that_500",
            "every_form",
        ],
    ),
    (
        "5.10",
        &[
            "linux_5_10::",
            "pairings::ibs",
            "pairings::counters",
            "pairings::events",
            "a_million",
            "count_nothing",
            "full_tables",
        ],
    ),
];

pub fn all(sh: &Shell) -> Result<()> {
    let other_shell = sh.clone();
    let images = std::thread::scope(|scope| {
        let images = scope.spawn(move || images(&other_shell, &KERNELS));
        ebpf::check(sh)?;
        cargo::test(sh).run()?;
        real_recordings(sh)?;
        joined(images)
    })?;
    let host =
        cargo::testbed_as_root(sh, &cargo::tested_programs(sh)?).arg(cargo::tested(sh, "host")?);
    host.arg("--test-threads=1").run()?;
    run_at_once(sh, images, |kernel| job(kernel, &[]))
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
    Ok(cargo::test(sh)
        .args(["--test", "files", "--", "--ignored"])
        .env("RECORDINGS", folder)
        .run()?)
}

/// Each with its kernel.
pub fn images<'a>(sh: &Shell, kernels: &'a [impl AsRef<str>]) -> Result<Vec<(&'a str, Image)>> {
    let kernels = kernels.iter().map(AsRef::as_ref);
    kernels.map(|kernel| Ok((kernel, Image::new(sh, kernel, Hardware::Numa)?))).collect()
}

/// Runs the `job` for its kernel on each of the `images`.
pub fn run_at_once(
    sh: &Shell,
    images: Vec<(&str, Image)>,
    job: impl Fn(&str) -> String,
) -> Result<()> {
    let guests =
        images.into_iter().map(|(kernel, image)| Ok((kernel, guest(sh, image, &job(kernel))?)));
    let guests = guests.collect::<Result<Vec<_>>>()?;
    let run = |(kernel, guest): (&str, Guest)| {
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
    let others = OF_ONE_KERNEL.iter().filter(|(own, _)| *own != kernel);
    let skipped: Vec<_> =
        others.flat_map(|(_, tests)| *tests).map(|tests| format!("--skip {tests}")).collect();
    format!("testbed --test-threads=1 --color=never {} {}", skipped.join(" "), filters.join(" "))
}

pub fn guest(sh: &Shell, image: Image, job: &str) -> Result<Guest> {
    image.with_job(sh, &cargo::tested_programs(sh)?, &cargo::tested(sh, "vm")?, job)
}
