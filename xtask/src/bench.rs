//! Runs the benchmarks, on this machine and in the VM, beside Debian's perf and bpftrace.

use anyhow::Result;
use xshell::Shell;

use crate::{
    cargo,
    debian::Unpacked,
    vm::{Hardware, Image, NEWEST},
};

/// Each benchmark, with the guest that it needs.
const BENCHMARKS: [(&str, Option<Hardware>); 15] = [
    ("instructions", Some(Hardware::Counting)),
    ("cpu", None),
    ("program", None),
    ("start", None),
    ("kernel-memory", Some(Hardware::ManyCpus)),
    ("cgroups", None),
    ("screen", None),
    ("report", None),
    ("sites", None),
    ("lines", Some(Hardware::Counting)),
    ("spe", None),
    ("paths", None),
    ("serve", None),
    ("slowdown", None),
    ("soak", None),
];

pub fn names() -> impl Iterator<Item = &'static str> {
    BENCHMARKS.into_iter().map(|(name, _)| name)
}

pub fn run(sh: &Shell, only: &[String]) -> Result<()> {
    let programs = cargo::release_programs(sh)?;
    let bench = cargo::executable(sh, "build --release --package testbed --bin bench")?;
    let peers = Unpacked::with_dependencies(sh, "peers", &["linux-perf", "bpftrace"])?;
    let path =
        format!("PATH={}:{}/usr/bin:/usr/bin:/bin", programs.display(), peers.root.display());
    let backport = Unpacked::from_suite(sh, "bookworm-backports", "newer-perf", &["linux-perf"])?;
    let environment = [
        path,
        format!("LD_LIBRARY_PATH={}:{}", peers.libraries(), backport.libraries()),
        format!("NEWER_PERF={}/usr/bin/perf", backport.root.display()),
    ];

    println!("| Measure | memsrc | Peer | Ratio | Target |\n|---|---|---|---|---|");
    let chosen = |name: &str| only.is_empty() || only.iter().any(|wanted| wanted == name);
    for (name, hardware) in BENCHMARKS.into_iter().filter(|(name, _)| chosen(name)) {
        let Some(hardware) = hardware else {
            cargo::testbed_as_root(sh, &programs).args(&environment).arg(&bench).arg(name).run()?;
            continue;
        };
        let guest = Image::new(sh, NEWEST, hardware)?.with_job(
            sh,
            &programs,
            &bench,
            &format!("testbed {name}"),
        )?;
        anyhow::ensure!(guest.run(|line| println!("{line}"))?, "the benchmark {name} failed");
    }
    Ok(())
}
