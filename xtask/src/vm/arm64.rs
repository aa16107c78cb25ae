//! Cross-builds for aarch64, and runs the unit tests and the faults source on Debian's kernel.

use std::{path::PathBuf, process::Command};

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use super::{Archive, Guest, NEWEST, find};
use crate::{cargo, debian::Unpacked, ebpf};

const TARGET: &str = "aarch64-unknown-linux-gnu";
/// What cargo builds, each ending in the name that it has in the guest.
const EXECUTABLES: [&str; 8] = [
    "build --package memsrc --bin memsrc",
    "build --package testbed --bin workload",
    "test --no-run --package testbed --test host",
    "test --no-run --package memsrc --lib memsrc",
    "test --no-run --package memsrc-common --lib memsrc_common",
    "test --no-run --package memsrc-common --test counting",
    "test --no-run --package memsrc-common --test data_src",
    "test --no-run --package memsrc-common --test ibs",
];
/// A major fault takes a disk, which the guest lacks.
const JOB: &str = "
cd $INSTA_WORKSPACE_ROOT/memsrc
for tests in memsrc memsrc_common counting data_src ibs; do /tests/$tests --quiet; done
/tests/host --test-threads=1 counting:: --skip a_major_fault
memsrc top --by symbol,mapping -- workload touch=1000 | grep 'workload::.* .anon'
";

pub fn run(sh: &Shell) -> Result<()> {
    let built = build(sh)?;
    let emulator =
        Unpacked::with_dependencies(sh, "qemu-arm", &["qemu-system-arm", "qemu-system-data"])?;
    let system = Unpacked::arm64_system(sh, NEWEST)?;
    let initramfs = sh.create_dir("target/vm/arm64")?.join("initramfs");
    let mut archive = Archive::create(&initramfs)?;
    archive.add("init", include_bytes!("init.sh"))?;
    archive.copy("bin/busybox", &system.root.join("bin/busybox"))?;
    for (name, path) in built {
        archive.copy(name, &path)?;
    }
    // Tests find their snapshots and the schema where they were compiled.
    let checkout = sh.current_dir();
    for file in cmd!(sh, "git ls-files memsrc docs").quiet().read()?.lines() {
        let file = checkout.join(file);
        archive.copy(file.strip_prefix("/")?, &file)?;
    }
    let job = format!("export INSTA_WORKSPACE_ROOT='{}'{JOB}", checkout.display());
    archive.add("job", job.as_bytes())?;
    archive.finish()?;

    let mut qemu = Command::from(emulator.command(sh, "usr/bin/qemu-system-aarch64"));
    qemu.args("-machine virt -cpu neoverse-n1 -smp 2 -m 3072".split(' '))
        .args(["-append", "console=ttyAMA0 quiet panic=-1 oops=panic mitigations=off"]);
    let guest = Guest::of(qemu, &find(sh, &system.root.join("boot"), "vmlinuz-", "")?, &initramfs);
    ensure!(guest.run(|line| println!("[arm64] {line}"))?, "the tests failed on arm64");
    Ok(())
}

/// Static executables, with their places in the guest. `std` is built too, since not every
/// machine's rustup can fetch it.
fn build(sh: &Shell) -> Result<Vec<(String, PathBuf)>> {
    let packages = ["gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross"];
    let tools = Unpacked::with_dependencies(sh, "cross", &packages)?;
    let (root, programs) = (tools.root.display(), tools.root.join("usr/bin"));
    let gcc = programs.join("aarch64-linux-gnu-gcc").display().to_string();
    let settings = [
        ("RUSTC_BOOTSTRAP", "1".into()),
        ("CARGO_UNSTABLE_BUILD_STD", "std".into()),
        ("__CARGO_TESTS_ONLY_SRC_ROOT", ebpf::library_sources(sh, None)?.display().to_string()),
        ("CARGO_BUILD_TARGET", TARGET.into()),
        ("CARGO_TARGET_DIR", "target/arm64".into()),
        ("CARGO_PROFILE_DEV_OPT_LEVEL", "1".into()),
        ("CARGO_PROFILE_DEV_DEBUG", "false".into()),
        (
            "RUSTFLAGS",
            format!("-Clinker={gcc} -Ctarget-feature=+crt-static -Clink-arg=--sysroot={root}"),
        ),
        ("CC_aarch64_unknown_linux_gnu", format!("{gcc} --sysroot={root}")),
        ("AR_aarch64_unknown_linux_gnu", format!("{root}/usr/bin/aarch64-linux-gnu-ar")),
        ("LD_LIBRARY_PATH", tools.libraries()),
    ];
    let _settings = settings.map(|(name, value)| sh.push_env(name, value));
    let build = |arguments: &str| {
        let folder = if arguments.starts_with("test") { "tests" } else { "usr/local/bin" };
        let name = arguments.rsplit(' ').next().unwrap_or_default();
        Ok((format!("{folder}/{name}"), cargo::executable(sh, arguments)?))
    };
    EXECUTABLES.into_iter().map(build).collect()
}
