//! Finds the cgroup hierarchies in the mount table.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::{
    error::{Context, Kind, Result},
    host::Host,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    pub folder: PathBuf,
    /// The path of the cgroup that is mounted there.
    pub cgroup: String,
}

impl Mount {
    pub fn folder_of(&self, cgroup: &str) -> Option<PathBuf> {
        Some(self.folder.join(Path::new(cgroup).strip_prefix(&self.cgroup).ok()?))
    }
}

#[derive(Debug)]
pub struct Mounts {
    pub unified: Mount,
    /// In the hybrid layout, the v1 hierarchy that has the CPU controller.
    pub cpu: Option<Mount>,
}

impl Mounts {
    pub fn find(host: &Host) -> Result<Self> {
        let table = fs::read(host.path("proc/self/mountinfo")).cannot("read the mount table")?;
        let table = String::from_utf8_lossy(&table);
        let widest = |kind: &str, option: Option<&str>| {
            let lines = table.lines().filter_map(|line| {
                let (mount, source) = line.split_once(" - ")?;
                let (mut mount, mut source) = (mount.split(' '), source.split(' '));
                let has = |options: &str| {
                    option.is_none_or(|option| options.split(',').any(|set| set == option))
                };
                (source.next()? == kind && has(source.nth(1)?))
                    .then_some((mount.nth(3)?, mount.next()?))
            });
            // Inside a cgroup namespace, a mount of the host's tree starts at `/../..`.
            let depth = |root: &str| {
                root.split('/')
                    .map(|part| match part {
                        "" => 0,
                        ".." => -1,
                        _ => 1,
                    })
                    .sum::<i32>()
            };
            let (root, point) = lines.min_by_key(|(root, _)| depth(root))?;
            let cgroup = if root.starts_with("/..") { "/".into() } else { unescape(root) };
            Some(Mount { folder: host.path(unescape(point).trim_start_matches('/')), cgroup })
        };
        let unified = widest("cgroup2", None).ok_or_else(|| match widest("cgroup", None) {
            Some(_) => Kind::Unsupported
                .because("only cgroup v1 is mounted, so cgroups, containers and pods are unavailable as keys and scopes")
                .remedy("Processes and CPUs still work. For the rest, boot with systemd.unified_cgroup_hierarchy=1."),
            None => Kind::Unsupported
                .because("no cgroup2 file system is mounted")
                .remedy("In a container, mount the host's /sys/fs/cgroup."),
        })?;
        Ok(Self { unified, cpu: widest("cgroup", Some("cpu")) })
    }
}

fn unescape(field: &str) -> String {
    let escapes = [(r"\040", " "), (r"\011", "\t"), (r"\012", "\n"), (r"\134", "\\")];
    escapes.iter().fold(field.into(), |text, (escape, plain)| text.replace(escape, plain))
}
