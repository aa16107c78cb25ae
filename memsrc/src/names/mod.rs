//! Turns the ids of cgroups into paths, containers and pods. It reads the cgroup tree and the
//! runtimes' own files, and talks to no socket.

mod layout;
mod mounts;
mod runtimes;
mod select;
mod state;
#[cfg(test)]
mod tests;
mod throttling;

use std::{
    collections::hash_map::Entry,
    fs,
    os::unix::fs::{DirEntryExt, MetadataExt},
    path::{Path, PathBuf},
    rc::Rc,
    time::{Duration, Instant},
};

use memsrc_common::tables::CgroupChange;
use mounts::Mounts;
use runtimes::{Places, Runtimes};
use rustc_hash::FxHashMap;
pub use select::Target;
pub use throttling::Throttling;

use crate::{
    error::{Context, Result},
    host::{Host, Root},
    profile::Cgroup,
};

/// How long after a container's start its name is still looked for.
const NAMING_TIME: Duration = Duration::from_mins(1);
/// A cgroup's tasks finish dying after it is removed, and their samples must be drained.
const DRAINS_AFTER_REMOVAL: u8 = 3;
/// The id of the hierarchy's own root.
const ROOT_ID: u64 = 1;

struct Known {
    cgroup: Rc<Cgroup>,
    since: Instant,
    /// The drains since it was removed.
    removed: Option<u8>,
}

/// Every cgroup that exists, or did a moment ago.
pub struct Cgroups {
    mounts: Mounts,
    /// Where the host's `/run` and `/var` are.
    files: PathBuf,
    proc: PathBuf,
    known: FxHashMap<u64, Known>,
    /// Those whose names are still missing or have not been looked for.
    unnamed: Vec<u64>,
    sees_all: bool,
    /// Not so where a seccomp filter forbids `openat2`.
    pub reads_files: bool,
}

impl Cgroups {
    pub fn read(host: &Host, host_root: &Path) -> Result<Self> {
        let mounts = Mounts::find(host)?;
        let root = Root::open(host_root)
            .cannot(format_args!("open --host-root {}", host_root.display()))?;
        let mut cgroups = Self {
            sees_all: mounts.unified.folder.metadata().is_ok_and(|root| root.ino() == ROOT_ID),
            reads_files: root.exists("."),
            mounts,
            files: host_root.into(),
            proc: host.path("proc"),
            known: FxHashMap::default(),
            unnamed: Vec::new(),
        };
        cgroups.walk()?;
        cgroups.look_up_names();
        Ok(cgroups)
    }

    pub fn are_mounted(host: &Host) -> bool {
        Mounts::find(host).is_ok()
    }

    /// Whether all of the machine's tree is mounted here, and not only a container's part.
    pub fn sees_all(&self) -> bool {
        self.sees_all
    }

    /// Brings the list in line with the tree.
    pub fn walk(&mut self) -> Result<()> {
        let top = &self.mounts.unified;
        let id = top.folder.metadata().cannot(format_args!("read {}", top.folder.display()))?.ino();
        let mut pending = vec![(id, top.folder.clone(), top.cgroup.clone())];
        for known in self.known.values_mut() {
            known.removed.get_or_insert(0);
        }
        while let Some((id, folder, path)) = pending.pop() {
            // A folder's link count is two plus its subfolders, which spares listing the leaves.
            let leaf = folder.metadata().is_ok_and(|metadata| metadata.nlink() == 2);
            let entries = (!leaf)
                .then(|| fs::read_dir(folder).ok())
                .flatten()
                .into_iter()
                .flatten()
                .flatten();
            for entry in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
                pending.push((
                    entry.ino(),
                    entry.path(),
                    child(&path, entry.file_name().as_encoded_bytes()),
                ));
            }
            self.insert(id, Some(path)).removed = None;
        }
        Ok(())
    }

    pub fn apply(&mut self, change: &CgroupChange) {
        if change.parent == CgroupChange::REMOVED {
            self.insert(change.id, None).removed = Some(0);
            return;
        }
        let name = change.name.split(|&byte| byte == 0).next().unwrap_or_default();
        let parent =
            self.known.get(&change.parent).and_then(|parent| parent.cgroup.path.as_deref());
        self.insert(change.id, parent.map(|parent| child(parent, name)));
    }

    fn insert(&mut self, id: u64, path: Option<String>) -> &mut Known {
        let fresh =
            |path| Known { cgroup: Cgroup::new(id, path), since: Instant::now(), removed: None };
        match self.known.entry(id) {
            Entry::Occupied(known) if known.get().cgroup.path.is_some() || path.is_none() => {
                known.into_mut()
            }
            entry => {
                self.unnamed.push(id);
                entry.insert_entry(fresh(path)).into_mut()
            }
        }
    }

    /// Looks for the names that are missing. A short-lived container's files go when it does, so
    /// call this as soon as cgroups appear.
    pub fn look_up_names(&mut self) {
        let mut runtimes = Runtimes::at(Places {
            files: &self.files,
            proc: &self.proc,
            tree: &self.mounts.unified,
        });
        self.unnamed.retain(|id| {
            let Some(Known { cgroup, since, .. }) = self.known.get(id) else { return false };
            let Some(path) = &cgroup.path else { return false };
            let mut names = cgroup.names.borrow_mut();
            names.improve(runtimes.names(path));
            !names.are_complete() && since.elapsed() < NAMING_TIME
        });
    }

    /// One whose id is unknown has no path.
    pub fn get(&self, id: u64) -> Rc<Cgroup> {
        self.known.get(&id).map_or_else(|| Cgroup::new(id, None), |known| known.cgroup.clone())
    }

    pub fn alive(&self, id: u64) -> Option<&Cgroup> {
        self.known.get(&id).filter(|known| known.removed.is_none()).map(|known| &*known.cgroup)
    }

    /// Those that exist now.
    pub fn live(&self) -> impl Iterator<Item = &Rc<Cgroup>> {
        self.known.values().filter(|known| known.removed.is_none()).map(|known| &known.cgroup)
    }

    /// Forgets the cgroups that can have no more samples. Profiles keep those that they refer to.
    pub fn drained(&mut self) {
        self.known.retain(|_, known| {
            known.removed = known.removed.map(|drains| drains + 1);
            known.removed.is_none_or(|drains| drains <= DRAINS_AFTER_REMOVAL)
        });
    }

    /// The folder of the cgroup at `path`.
    pub fn folder(&self, path: &str) -> Option<PathBuf> {
        self.mounts.unified.folder_of(path)
    }

    pub fn throttling(&self) -> Throttling {
        Throttling::new(self.mounts.cpu.clone().unwrap_or_else(|| self.mounts.unified.clone()))
    }
}

/// A cgroup of another machine or time, with the names that its path gives away.
pub fn recorded_cgroup(id: u64, path: &str) -> Rc<Cgroup> {
    let cgroup = Cgroup::new(id, Some(path.into()));
    cgroup.names.replace(Runtimes::default().names(path));
    cgroup
}

fn child(parent: &str, name: &[u8]) -> String {
    format!("{}/{}", parent.trim_end_matches('/'), String::from_utf8_lossy(name))
}
