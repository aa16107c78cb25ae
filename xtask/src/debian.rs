//! Debian packages, unpacked under `target/` and never installed, so that no root is needed and
//! nothing on the machine changes.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, Shell, cmd};

const SOURCES: &str = "\
deb http://deb.debian.org/debian bookworm main
deb http://deb.debian.org/debian bookworm-backports main
deb http://deb.debian.org/debian-security bookworm-security main
deb http://deb.debian.org/debian-security bullseye-security main
";

/// Some packages, unpacked into one folder.
pub struct Unpacked {
    pub root: PathBuf,
}

impl Unpacked {
    /// `packages` and those of their dependencies that this machine lacks.
    pub fn with_dependencies(sh: &Shell, name: &str, packages: &[&str]) -> Result<Self> {
        Self::from_suite(sh, "bookworm", name, packages)
    }

    /// The same, with `packages` from `suite` and as little else from there as will do.
    pub fn from_suite(sh: &Shell, suite: &str, name: &str, packages: &[&str]) -> Result<Self> {
        let packages: &Vec<_> =
            &packages
                .iter()
                .map(|&package| {
                    if suite == "bookworm" { package.into() } else { format!("{package}/{suite}") }
                })
                .collect();
        Self::once(sh, "amd64", name, &packages.join(" "), |apt| {
            let options = &apt.options;
            let plan = cmd!(sh, "apt-get {options...} install --simulate --reinstall --no-install-recommends -t bookworm {packages...}").quiet().read()?;
            // "Inst name [installed version] (new version suite [architecture])"
            let chosen = plan.lines().filter_map(|line| {
                let (name, rest) = line.strip_prefix("Inst ")?.split_once(' ')?;
                Some(format!("{name}={}", rest.split_once('(')?.1.split(' ').next()?))
            });
            Ok(chosen.collect())
        })
    }

    /// The newest cloud kernel of a series such as `6.1`, with all that building a module needs.
    pub fn kernel(sh: &Shell, series: &str) -> Result<Self> {
        Self::once(sh, "amd64", &format!("linux-{series}"), series, |apt| {
            let (options, headers) = (&apt.options, apt.newest(sh, "linux-headers", series)?);
            let depends = cmd!(sh, "apt-cache {options...} depends {headers}").quiet().read()?;
            let parts = depends
                .split_whitespace()
                .filter(|name| name.contains("-common") || name.contains("kbuild"));
            Ok(parts
                .map(Into::into)
                .chain([headers.replace("headers", "image"), headers])
                .collect())
        })
    }

    /// The same for arm64, with a shell in place of the headers.
    pub fn arm64_system(sh: &Shell, series: &str) -> Result<Self> {
        Self::once(sh, "arm64", "arm64", series, |apt| {
            Ok(vec![apt.newest(sh, "linux-image", series)?, "busybox-static/bookworm".into()])
        })
    }

    /// Downloads what `choose` names, unless the folder already holds `contents`.
    fn once(
        sh: &Shell,
        architecture: &'static str,
        name: &str,
        contents: &str,
        choose: impl FnOnce(&Apt) -> Result<Vec<String>>,
    ) -> Result<Self> {
        let root = sh.current_dir().join("target/debian").join(name);
        let stamp = root.join(".unpacked");
        if sh.read_file(&stamp).ok().as_deref() != Some(contents) {
            eprintln!("Fetching {name} from Debian");
            let apt = Apt::update(sh, architecture)?;
            let (options, packages) = (&apt.options, choose(&apt)?);
            sh.remove_path(&root)?;
            sh.create_dir(&root)?;
            let downloads = sh.create_temp_dir()?;
            let _inside = sh.push_dir(downloads.path());
            cmd!(sh, "apt-get {options...} -qq download {packages...}").quiet().run()?;
            for package in sh.read_dir(".")? {
                cmd!(sh, "dpkg-deb --extract {package} {root}").quiet().run()?;
            }
            sh.write_file(&stamp, contents)?;
        }
        Ok(Self { root })
    }

    /// The search path of the libraries in here.
    pub fn libraries(&self) -> String {
        let folders = [
            "usr/lib/x86_64-linux-gnu",
            "lib/x86_64-linux-gnu",
            "usr/lib",
            "usr/lib/x86_64-linux-gnu/systemd",
        ];
        folders.map(|folder| self.root.join(folder).display().to_string()).join(":")
    }

    /// One of the programs in here, by its usual path.
    pub fn command<'a>(&self, sh: &'a Shell, program: impl AsRef<Path>) -> Cmd<'a> {
        sh.cmd(self.root.join(program)).env("LD_LIBRARY_PATH", self.libraries()).quiet()
    }
}

/// apt with package lists of its own.
struct Apt {
    architecture: &'static str,
    options: Vec<String>,
}

impl Apt {
    fn update(sh: &Shell, architecture: &'static str) -> Result<Self> {
        let release = sh.read_file("/etc/os-release").unwrap_or_default();
        ensure!(
            release.contains("bookworm") && cfg!(target_arch = "x86_64"),
            "the test VM is assembled from the packages of Debian 12 on x86-64; run this there, for example in the rust:1.95-bookworm image"
        );
        let folder = sh.current_dir().join("target/debian/apt").join(architecture);
        sh.create_dir(folder.join("lists/partial"))?;
        sh.write_file(folder.join("sources.list"), SOURCES)?;
        // Nothing gets installed, so nothing can clash with what is.
        let installed = sh.read_file("/var/lib/dpkg/status")?;
        let clashes = |line: &&str| line.starts_with("Breaks:") || line.starts_with("Conflicts:");
        sh.write_file(
            folder.join("status"),
            installed.split_inclusive('\n').filter(|line| !clashes(line)).collect::<String>(),
        )?;
        let folder = folder.display();
        let settings = [
            format!("Dir::Etc::SourceList={folder}/sources.list"),
            "Dir::Etc::SourceParts=-".into(),
            format!("Dir::State::Lists={folder}/lists"),
            format!("Dir::State::status={folder}/status"),
            format!("Dir::Cache={folder}"),
            format!("APT::Architecture={architecture}"),
            format!("APT::Architectures={architecture}"),
            "APT::Sandbox::User=root".into(),
            "Debug::NoLocking=1".into(),
        ];
        let options: Vec<_> = settings.iter().map(|setting| format!("-o{setting}")).collect();
        let apt = Self { architecture, options };
        let options = &apt.options;
        cmd!(sh, "apt-get {options...} -qq update").quiet().run()?;
        Ok(apt)
    }

    /// The package of that `kind` for the newest cloud kernel of a series.
    fn newest(&self, sh: &Shell, kind: &str, series: &str) -> Result<String> {
        let Self { architecture, options } = self;
        let pattern = format!("^{kind}-{}\\..*-cloud-{architecture}$", series.replace('.', "\\."));
        let found =
            cmd!(sh, "apt-cache {options...} search --names-only {pattern}").quiet().read()?;
        let numbers = |name: &&str| -> Vec<u32> {
            name.split(|c: char| !c.is_ascii_digit()).filter_map(|n| n.parse().ok()).collect()
        };
        let newest = found.lines().filter_map(|line| line.split(' ').next()).max_by_key(numbers);
        newest.map(Into::into).with_context(|| format!("Debian has no Linux {series}"))
    }
}
