//! Keeps the list of cgroups, and those in the kernel's scope, in step with the machine.

use std::{collections::BTreeSet, fs::File, path::Path};

use aya::maps::{Array, CgroupArray, MapData, RingBuf};
use memsrc_common::tables::SCOPE_CGROUPS;
use tokio::io::{Interest, unix::AsyncFd};

use super::program::Loaded;
use crate::{
    error::{Context, Kind, Result},
    host::Host,
    names::{Cgroups, Target},
    profile::Selector,
};

pub struct Watch {
    pub cgroups: Cgroups,
    changes: AsyncFd<RingBuf<MapData>>,
    missed: Array<MapData, u64>,
    missed_so_far: u64,
    pub targets: Vec<Target>,
    slots: CgroupArray<MapData>,
    /// The id of the cgroup in each slot that is in use.
    in_scope: Vec<u64>,
    notes: BTreeSet<&'static str>,
}

impl Watch {
    /// The hooks are attached by now, so no cgroup falls between them and the walk of the tree.
    pub fn start(
        host: &Host,
        host_root: &Path,
        selectors: &[Selector],
        program: &mut Loaded,
    ) -> Result<Self> {
        let cgroups = Cgroups::read(host, host_root)?;
        let targets: Vec<_> =
            selectors.iter().map(|selector| cgroups.select(selector)).collect::<Result<_>>()?;
        if cgroups.roots(&targets).len() > SCOPE_CGROUPS as usize {
            return Err(Kind::Usage
                .because(format!("the scope has more than {SCOPE_CGROUPS} separate cgroups"))
                .remedy("Give a cgroup above them with --cgroup."));
        }
        // SAFETY: the ring owns its descriptor, and is never replaced.
        let changes = unsafe {
            AsyncFd::register_with_interest(program.take("CGROUP_CHANGES")?, Interest::READABLE)
        };
        let mut watch = Self {
            cgroups,
            changes: changes.map_err(std::io::Error::from).cannot("watch cgroups")?,
            missed: program.take("CGROUP_MISSED")?,
            missed_so_far: 0,
            targets,
            slots: program.take("CGROUPS")?,
            in_scope: Vec::new(),
            notes: BTreeSet::new(),
        };
        watch.update_scope()?;
        if !watch.cgroups.sees_all() {
            watch.notes.insert(
                "Only a part of the cgroup tree is mounted here, so the rest has no names.",
            );
        }
        if !watch.cgroups.reads_files {
            watch.notes.insert(
                "The openat2 system call is forbidden here, so containers go by their ids.",
            );
        }
        Ok(watch)
    }

    /// Waits until a cgroup comes or goes.
    pub async fn changed(&self) -> Result<()> {
        self.changes.readable().await.cannot("watch cgroups")?.clear_ready();
        Ok(())
    }

    pub fn update(&mut self) -> Result<()> {
        while let Some(record) = self.changes.get_mut().next() {
            self.cgroups.apply(&bytemuck::pod_read_unaligned(&record));
        }
        let missed = self.missed.get(&0, 0).cannot("watch cgroups")?;
        if std::mem::replace(&mut self.missed_so_far, missed) != missed {
            self.notes.insert(
                "Cgroups came and went too fast to follow, so some that are gone have no path.",
            );
            self.cgroups.walk()?;
        }
        self.cgroups.look_up_names();
        if self.update_scope()? {
            log::info!("the scope has a new cgroup");
            self.notes.insert(
                "A cgroup in scope was made anew during the run, and sampled from a moment later.",
            );
        }
        Ok(())
    }

    /// Returns whether a cgroup was added. One that is in a slot stays in it, so that the program
    /// never misses it, and a slot is reused only once its cgroup is gone.
    fn update_scope(&mut self) -> Result<bool> {
        if self.targets.is_empty() {
            return Ok(false);
        }
        let roots = self.cgroups.roots(&self.targets);
        let mut added = false;
        for root in &roots {
            if self.in_scope.contains(&root.id) {
                continue;
            }
            // It may be gone again.
            let folder = root.path.as_ref().and_then(|path| self.cgroups.folder(path));
            let Some(folder) = folder.and_then(|folder| File::open(folder).ok()) else { continue };
            let stale = self.in_scope.iter().position(|&id| self.cgroups.alive(id).is_none());
            let slot = stale.unwrap_or(self.in_scope.len());
            let Ok(index @ ..SCOPE_CGROUPS) = u32::try_from(slot) else {
                self.notes.insert(
                    "The scope grew to too many separate cgroups, and the newest are not sampled.",
                );
                continue;
            };
            self.slots.set(index, folder, 0).cannot("put a cgroup in scope")?;
            self.in_scope.resize(self.in_scope.len().max(slot + 1), 0);
            self.in_scope[slot] = root.id;
            added = true;
        }
        Ok(added)
    }

    pub fn notes(&self) -> impl Iterator<Item = String> {
        self.notes.iter().map(ToString::to_string)
    }
}
