//! Makes a .deb, an .rpm and a tarball of one static binary, in `target/dist`.

use std::path::Path;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::debian::Unpacked;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const SUMMARY: &str = "Shows where memory accesses are served, and who waits for them";
const DESCRIPTION: &str = "Samples with Intel PEBS, AMD IBS or Arm SPE, and counts with eBPF.";

/// Where files of the checkout go.
const FILES: [(&str, &str); 10] = [
    ("memsrc/packaging/memsrc.sysusers", "usr/lib/sysusers.d/memsrc.conf"),
    ("memsrc/packaging/memsrc.service", "usr/lib/systemd/system/memsrc.service"),
    ("memsrc/packaging/memsrc.default", "etc/default/memsrc"),
    ("memsrc/packaging/alerts.yaml", "usr/share/memsrc/alerts.yaml"),
    ("memsrc/packaging/dashboard.json", "usr/share/memsrc/dashboard.json"),
    ("memsrc/packaging/daemonset.yaml", "usr/share/memsrc/daemonset.yaml"),
    ("README.md", "usr/share/doc/memsrc/README.md"),
    ("docs", "usr/share/doc/memsrc/docs"),
    ("LICENSE-MIT", "usr/share/doc/memsrc/LICENSE-MIT"),
    ("LICENSE-APACHE", "usr/share/doc/memsrc/LICENSE-APACHE"),
];

/// Installing starts nothing, since many machines have no source. An upgrade restarts the service.
const AFTER_INSTALL: &str = "if command -v systemd-sysusers > /dev/null; then systemd-sysusers memsrc.conf; fi
if [ -d /run/systemd/system ]; then systemctl daemon-reload; systemctl try-restart memsrc.service; fi";
const BEFORE_REMOVAL: &str =
    "if [ -d /run/systemd/system ]; then systemctl disable --now memsrc.service; fi";

pub fn run(sh: &Shell) -> Result<()> {
    sh.remove_path("target/dist")?;
    let (dist, stage) = (sh.create_dir("target/dist")?, sh.create_dir("target/dist/stage")?);
    let target = cmd!(sh, "rustc --print host-tuple").read()?;
    // Static, so that one binary serves every distribution.
    let build = cmd!(sh, "cargo build --locked --release --package memsrc --target {target}");
    build.env("RUSTFLAGS", "-Ctarget-feature=+crt-static").run()?;
    let binary = format!("target/{target}/release/memsrc");
    for (from, to) in FILES.into_iter().chain([(binary.as_str(), "usr/bin/memsrc")]) {
        let to = stage.join(to);
        sh.create_dir(to.parent().unwrap_or(&stage))?;
        cmd!(sh, "cp -r {from} {to}").quiet().run()?;
    }
    cmd!(sh, "cargo run --locked --package memsrc --example manual -- {stage}/usr").run()?;
    cmd!(sh, "gzip -9nr {stage}/usr/share/man").quiet().run()?;
    cmd!(sh, "chmod -R u=rwX,go=rX {stage}").quiet().run()?;

    // Without `etc`, so that unpacking an upgrade keeps the settings.
    let name = format!("memsrc-{VERSION}-{}", std::env::consts::ARCH);
    cmd!(sh, "tar -C {stage} --owner=0 --group=0 --sort=name --transform=s,^,{name}/, -czf {dist}/{name}.tar.gz usr").run()?;
    rpm(sh, &dist, &stage)?;
    deb(sh, &dist, &stage)?;
    Ok(sh.remove_path(stage)?)
}

fn deb(sh: &Shell, dist: &Path, stage: &Path) -> Result<()> {
    let _inside = sh.push_dir(stage);
    // Debian's zsh looks in a folder of its own.
    cmd!(sh, "mv usr/share/zsh/site-functions usr/share/zsh/vendor-completions").quiet().run()?;
    let architecture = cmd!(sh, "dpkg --print-architecture").quiet().read()?;
    let control = format!(
        "Package: memsrc\nVersion: {VERSION}\nArchitecture: {architecture}\nSection: admin\n\
         Priority: optional\nMaintainer: The memsrc authors\nDescription: {SUMMARY}\n {DESCRIPTION}\n"
    );
    sh.write_file("DEBIAN/control", control)?;
    sh.write_file("DEBIAN/conffiles", "/etc/default/memsrc\n")?;
    sh.write_file("DEBIAN/postinst", format!("#!/bin/sh\n{AFTER_INSTALL}\n"))?;
    sh.write_file(
        "DEBIAN/prerm",
        format!("#!/bin/sh\n[ \"$1\" = remove ] || exit 0\n{BEFORE_REMOVAL}\n"),
    )?;
    cmd!(sh, "chmod 755 DEBIAN DEBIAN/postinst DEBIAN/prerm").quiet().run()?;
    Ok(cmd!(sh, "dpkg-deb --root-owner-group --build . {dist}").run()?)
}

fn rpm(sh: &Shell, dist: &Path, stage: &Path) -> Result<()> {
    let (tools, work) =
        (Unpacked::with_dependencies(sh, "rpm", &["rpm", "rpm-common"])?, sh.create_temp_dir()?);
    let (stage, dist, top) = (stage.display(), dist.display(), work.path().display());
    let spec = format!(
        "Name: memsrc\nVersion: {VERSION}\nRelease: 1\nSummary: {SUMMARY}\nLicense: {}\nAutoReqProv: no\n\
         %description\n{DESCRIPTION}\n\
         %install\ncp -a '{stage}/.' %{{buildroot}}\n\
         %post\n{AFTER_INSTALL}\n\
         %preun\n[ \"$1\" = 0 ] || exit 0\n{BEFORE_REMOVAL}\n\
         %files\n%config(noreplace) /etc/default/memsrc\n/usr/bin/memsrc\n/usr/lib/systemd/system/*\n\
         /usr/lib/sysusers.d/*\n/usr/share/memsrc\n%doc /usr/share/doc/memsrc\n/usr/share/man/man1/*\n\
         /usr/share/bash-completion/completions/*\n/usr/share/zsh/*/*\n/usr/share/fish/*/*\n",
        env!("CARGO_PKG_LICENSE")
    );
    let file = work.path().join("memsrc.spec");
    sh.write_file(&file, spec)?;
    let settings = [
        format!("_topdir {top}"),
        format!("_dbpath {top}"),
        format!("_rpmdir {dist}"),
        "_rpmfilename %{name}-%{version}-%{release}.%{arch}.rpm".into(),
        "_buildhost localhost".into(),
        "_build_id_links none".into(),
        "__spec_install_post %{nil}".into(),
    ];
    let rpmbuild =
        tools.command(sh, "usr/bin/rpmbuild").env("RPM_CONFIGDIR", tools.root.join("usr/lib/rpm"));
    Ok(rpmbuild
        .args(settings.map(|setting| format!("--define={setting}")))
        .args(["--quiet", "-bb"])
        .arg(file)
        .run()?)
}
