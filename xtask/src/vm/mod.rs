//! The test VM: Debian's kernels under QEMU's software emulation, with the simulated PMU.

pub mod arm64;
mod cpio;

use std::{
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::mpsc,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use cpio::Archive;
use xshell::{Shell, cmd};

use crate::debian::Unpacked;

pub const NEWEST: &str = "6.12";
pub const KERNELS: [&str; 3] = [NEWEST, "6.1", "5.10"];
/// The programs that guests get from Debian, with their packages.
const GUEST_PROGRAMS: [(&str, &str); 5] = [
    ("busybox-static", "bin/busybox"),
    ("linux-perf", "usr/bin/perf"),
    ("util-linux", "usr/bin/chrt"),
    ("util-linux", "usr/bin/setpriv"),
    ("util-linux", "usr/bin/unshare"),
];
/// Those that only [`NEWEST`] gets, since they are large and do not depend on the kernel.
const LARGE_PROGRAMS: [(&str, &str); 13] = [
    ("prometheus", "usr/bin/prometheus"),
    ("prometheus", "usr/bin/promtool"),
    ("systemd", "lib/systemd/systemd"),
    ("systemd", "usr/bin/systemd-analyze"),
    ("podman", "usr/bin/podman"),
    ("conmon", "usr/bin/conmon"),
    ("crun", "usr/bin/crun"),
    ("runc", "usr/sbin/runc"),
    ("containerd", "usr/bin/containerd"),
    ("containerd", "usr/bin/containerd-shim-runc-v2"),
    ("containerd", "usr/bin/ctr"),
    ("docker.io", "usr/sbin/dockerd"),
    ("docker.io", "usr/bin/docker"),
];
/// Under emulation a boot hangs now and then, before any test has run.
const BOOT_ATTEMPTS: usize = 3;
const BOOT_TIME: Duration = Duration::from_mins(1);
/// How long a guest may print nothing.
const SILENCE: Duration = Duration::from_mins(3);

#[derive(Clone, Copy)]
pub enum Hardware {
    /// Two nodes with a CPU each, and a third with memory alone.
    Numa,
    /// One CPU whose nanoseconds are instructions.
    Counting,
    /// One CPU online, of 255 possible.
    ManyCpus,
}

impl Hardware {
    fn kernel_arguments(self) -> String {
        let own = if matches!(self, Self::ManyCpus) { "maxcpus=1" } else { "" };
        format!(
            "console=ttyS0 quiet panic=-1 oops=panic mitigations=off apparmor=0 tsc=reliable memsrc_guest {own}"
        )
    }

    fn arguments(self) -> &'static str {
        match self {
            Self::Numa => {
                "-smp 2,sockets=2 -m 2304 \
                 -object memory-backend-ram,id=m0,size=1024M -numa node,cpus=0,memdev=m0 \
                 -object memory-backend-ram,id=m1,size=1024M -numa node,cpus=1,memdev=m1 \
                 -object memory-backend-ram,id=m2,size=256M -numa node,memdev=m2"
            }
            Self::Counting => "-smp 1 -m 2048 -icount shift=0,sleep=off",
            Self::ManyCpus => "-smp 255 -m 2048",
        }
    }
}

/// A machine that has all but its job, so that it can be fetched while that is built.
pub struct Image {
    guest: Guest,
    archive: Archive,
    userland: Unpacked,
}

impl Image {
    pub fn new(sh: &Shell, series: &str, hardware: Hardware) -> Result<Self> {
        let emulator = Unpacked::with_dependencies(
            sh,
            "qemu",
            &["qemu-system-x86", "qemu-system-data", "seabios"],
        )?;
        let kernel = Unpacked::kernel(sh, series)?;
        let folder = sh.create_dir(format!("target/vm/{series}"))?;

        let initramfs = folder.join("initramfs");
        let mut archive = Archive::create(&initramfs)?;
        archive.add("init", include_bytes!("init.sh"))?;
        archive.copy("simpmu.ko", &build_module(sh, &kernel, &folder)?)?;
        let userland = archive.install_packages(sh, "guest", &GUEST_PROGRAMS)?;
        if series == NEWEST && matches!(hardware, Hardware::Numa) {
            archive.install_packages(sh, "large", &LARGE_PROGRAMS)?;
        }

        let mut qemu = Command::from(emulator.command(sh, "usr/bin/qemu-system-x86_64"));
        qemu.env("QEMU_MODULE_DIR", emulator.root.join("usr/lib/x86_64-linux-gnu/qemu"));
        for firmware in ["usr/share/qemu", "usr/share/seabios"] {
            qemu.arg("-L").arg(emulator.root.join(firmware));
        }
        qemu.args(["-cpu", "EPYC-Rome,check=off", "-append", &hardware.kernel_arguments()])
            .args(hardware.arguments().split_whitespace());
        let guest =
            Guest::of(qemu, &find(sh, &kernel.root.join("boot"), "vmlinuz-", "")?, &initramfs);
        Ok(Self { guest, archive, userland })
    }

    /// A guest that runs the shell script `job`, with the `programs` of that folder on its path,
    /// and `executable` as `testbed`.
    pub fn with_job(
        self,
        sh: &Shell,
        programs: &Path,
        executable: &Path,
        job: &str,
    ) -> Result<Guest> {
        let Self { guest, mut archive, userland } = self;
        archive.add("job", job.as_bytes())?;
        let programs = ["memsrc", "workload", "subject"].map(|name| (name, programs.join(name)));
        for (name, program) in programs.iter().chain(&[("testbed", executable.into())]) {
            archive.install(sh, &format!("usr/local/bin/{name}"), program, &userland)?;
        }
        archive.finish().map(|()| guest)
    }
}

/// A machine that is ready to boot.
pub struct Guest {
    qemu: Command,
}

impl Guest {
    fn of(mut qemu: Command, kernel: &Path, initramfs: &Path) -> Self {
        qemu.args("-accel tcg -nodefaults -display none -serial stdio -no-reboot".split(' '));
        qemu.arg("-kernel").arg(kernel).arg("-initrd").arg(initramfs);
        qemu.stdin(Stdio::null()).stdout(Stdio::piped());
        Self { qemu }
    }

    /// Boots, passes each line that the job prints to `on_line`, and returns whether it succeeded.
    pub fn run(mut self, mut on_line: impl FnMut(&str)) -> Result<bool> {
        for _ in 0..BOOT_ATTEMPTS {
            let mut qemu = self.qemu.spawn().context("start QEMU")?;
            let console = BufReader::new(qemu.stdout.take().context("no console")?);
            let (sender, lines) = mpsc::channel();
            std::thread::spawn(move || {
                let mut lines = console.split(b'\n').map_while(Result::ok);
                lines.try_for_each(|line| {
                    sender.send(String::from_utf8_lossy(&line).trim_end().to_owned())
                })
            });
            let mut boot_log = Vec::new();
            let started = std::iter::from_fn(|| lines.recv_timeout(BOOT_TIME).ok())
                .inspect(|line| boot_log.push(line.clone()))
                .any(|line| line.ends_with("guest: started"));
            let mut output =
                std::iter::from_fn(|| started.then(|| lines.recv_timeout(SILENCE).ok())?);
            let status = output.find_map(|line| {
                let status = line.split_once("guest: status ").map(|(_, status)| status == "0");
                status.or_else(|| {
                    on_line(&line);
                    None
                })
            });
            qemu.kill()?;
            qemu.wait()?;
            if started {
                return status.context("the guest hung or crashed");
            }
            eprintln!("The guest did not boot:\n{}", boot_log.join("\n"));
        }
        bail!("the guest did not boot in {BOOT_ATTEMPTS} attempts")
    }
}

fn find(sh: &Shell, folder: &Path, prefix: &str, suffix: &str) -> Result<PathBuf> {
    let fits = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.starts_with(prefix) && name.ends_with(suffix)
    };
    sh.read_dir(folder)?
        .into_iter()
        .find(fits)
        .with_context(|| format!("no {prefix}*{suffix} in {}", folder.display()))
}

fn build_module(sh: &Shell, kernel: &Unpacked, folder: &Path) -> Result<PathBuf> {
    for source in sh.read_dir("xtask/testbed/simpmu")? {
        let copy = folder.join(source.file_name().context("no name")?);
        let text = sh.read_file(&source)?;
        if sh.read_file(&copy).ok().as_ref() != Some(&text) {
            sh.write_file(copy, text)?;
        }
    }
    let sources = kernel.root.join("usr/src");
    let (common, built) = (
        find(sh, &sources, "linux-headers-", "-common")?,
        find(sh, &sources, "linux-headers-", "-amd64")?,
    );
    // The headers' own Makefile names the place where they would be installed.
    sh.write_file(built.join("Makefile"), format!("include {}/Makefile\n", common.display()))?;
    let make = cmd!(
        sh,
        "make --silent -C {built} M={folder} CC=gcc CONFIG_DEBUG_INFO_BTF_MODULES= modules"
    )
    .quiet()
    .ignore_status()
    .output()?;
    ensure!(
        make.status.success(),
        "the simulated PMU does not build:\n{}",
        String::from_utf8_lossy(&make.stderr)
    );
    Ok(folder.join("simpmu.ko"))
}
