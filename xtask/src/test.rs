//! The test suites: without privilege, as root on this machine, and in the VM.

use anyhow::{Result, anyhow, ensure};
use xshell::{Shell, cmd};

use crate::{
    cargo, ebpf,
    vm::{Guest, Hardware, KERNELS},
};

pub fn all(sh: &Shell) -> Result<()> {
    ebpf::check(sh)?;
    cmd!(sh, "cargo test --locked").run()?;
    let programs = cargo::programs(sh)?;
    cargo::testbed_as_root(sh, &programs, &cargo::suite(sh, "host")?)
        .arg("--test-threads=1")
        .run()?;
    vm(sh, &KERNELS.map(Into::into), &[])
}

/// Runs the VM suite on each of the `kernels` at once.
pub fn vm(sh: &Shell, kernels: &[String], filters: &[String]) -> Result<()> {
    let guests = kernels.iter().map(|kernel| Ok((kernel, guest(sh, kernel, filters)?)));
    let guests = guests.collect::<Result<Vec<_>>>()?;
    std::thread::scope(|scope| {
        let run = |(kernel, guest): (&String, Guest)| {
            let passed = guest.run(|line| println!("[{kernel}] {line}"))?;
            ensure!(passed, "the tests failed on Linux {kernel}");
            Ok(())
        };
        let runs: Vec<_> =
            guests.into_iter().map(|guest| scope.spawn(move || run(guest))).collect();
        runs.into_iter()
            .try_for_each(|run| run.join().map_err(|_| anyhow!("a VM's thread panicked"))?)
    })
}

pub fn guest(sh: &Shell, kernel: &str, filters: &[String]) -> Result<Guest> {
    let (programs, suite) = (cargo::programs(sh)?, cargo::suite(sh, "vm")?);
    // Linux 5.10 has no usable IBS, and only there can the refusal be tested.
    let skipped = if kernel == "5.10" { "ibs::" } else { "linux_5_10::" };
    let job =
        format!("tests --test-threads=1 --color=never --skip {skipped} {}", filters.join(" "));
    let (memsrc, workload) = (programs.join("memsrc"), programs.join("workload"));
    Guest::new(
        sh,
        kernel,
        Hardware::Numa,
        &[("memsrc", &memsrc), ("workload", &workload), ("tests", &suite)],
        &job,
    )
}
