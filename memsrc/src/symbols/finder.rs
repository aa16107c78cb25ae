//! Finds the very file that a process mapped, and never another that has its path.

use std::{
    fs::{File, Metadata},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    rc::Rc,
    time::SystemTime,
};

use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use super::binary::{Binary, build_id, build_id_path};
use crate::{
    host::{Host, Root},
    profile::RegionKind,
    tasks::{MappedFile, Mapping},
};

/// An open root keeps a container's file system mounted, so only the latest stay open.
const MOST_ROOTS: usize = 64;

/// Why a binary cannot be used, as the end of a sentence.
pub type Reason = &'static str;
pub const CHANGED: Reason = "changed since the samples were taken";
const NOT_FOUND: Reason = "not found, or not readable";
const OTHER_BUILD: Reason = "found only with another build id";
const NOT_ELF: Reason = "not ELF";

/// Where binaries are looked for.
#[derive(Clone, Debug)]
pub enum Origin {
    Live,
    Recorded {
        /// A copy of the other machine's files.
        symfs: Option<PathBuf>,
        /// When the recording was last written.
        written: Option<SystemTime>,
    },
}

struct Held {
    file: Rc<File>,
    modified: Option<SystemTime>,
    root: Option<Rc<Root>>,
}

pub struct Finder {
    pub host: Host,
    pub origin: Origin,
    root: Option<Rc<Root>>,
    held: Vec<Held>,
    latest: FxHashMap<((u32, u32), u64, u64), usize>,
    /// Of the processes seen, by device and inode.
    roots: IndexMap<(u64, u64), Rc<Root>>,
}

impl Finder {
    pub fn new(host: &Host, origin: Origin) -> Self {
        let root = match &origin {
            Origin::Recorded { symfs: Some(symfs), .. } => symfs.clone(),
            _ => host.path(""),
        };
        let root = Root::open(&root).ok().map(Rc::new);
        Self {
            host: host.clone(),
            origin,
            root,
            held: Vec::new(),
            latest: FxHashMap::default(),
            roots: IndexMap::new(),
        }
    }

    /// Notes what can be learned only while process `pid` lives, which made `mapping` at `time`.
    pub fn prepare(&mut self, pid: u32, mapping: &mut Mapping<MappedFile>, time: SystemTime) {
        let process = self.host.path(format!("proc/{pid}"));
        let mapped = &mut mapping.file;
        if mapped.is_system_v() {
            let namespace = |process: &Path| Some(process.join("ns/ipc").metadata().ok()?.ino());
            let own = namespace(&self.host.path("proc/self"));
            mapped.namespace = namespace(&process).filter(|&namespace| Some(namespace) != own);
        }
        if !mapping.executable || mapped.kind() != RegionKind::File {
            return;
        }
        let identity = (mapped.device, mapped.inode, mapped.generation);
        let is_current =
            |&index: &usize| modified(&self.held[index].file) == self.held[index].modified;
        mapped.held = self.latest.get(&identity).copied().filter(is_current);
        if mapped.held.is_some() {
            return;
        }
        let root = self.root_of(pid);
        let link = process.join(format!("map_files/{:x}-{:x}", mapping.start, mapping.end));
        let through_process = crate::host::open_regular(&link).map(|file| (file, root.clone()));
        // A process that is gone may have shared its root with one that was seen.
        let roots = root.iter().chain(self.roots.values().rev()).chain(&self.root);
        let by_path = roots.filter_map(|root| Some((root.file(&mapped.path)?, Some(root.clone()))));
        let is_it = |(file, _): &(File, _)| {
            file.metadata().is_ok_and(|found| is_unchanged(&found, mapped, Some(time)))
        };
        if let Some((file, root)) = through_process.into_iter().chain(by_path).find(is_it) {
            mapped.held = Some(self.held.len());
            self.latest.insert(identity, self.held.len());
            self.held.push(Held { modified: modified(&file), file: file.into(), root });
        }
    }

    /// Remembers the root of a process that lives.
    pub fn root_of(&mut self, pid: u32) -> Option<Rc<Root>> {
        let folder = self.host.path(format!("proc/{pid}/root"));
        let identity = folder.metadata().map(|root| (root.dev(), root.ino())).ok()?;
        let root =
            self.roots.shift_remove(&identity).or_else(|| Root::open(&folder).ok().map(Rc::new))?;
        self.roots.insert(identity, root.clone());
        if self.roots.len() > MOST_ROOTS {
            self.roots.shift_remove_index(0);
        }
        Some(root)
    }

    pub fn binary(&self, mapped: &MappedFile) -> Result<Binary, Reason> {
        let (file, modified, root) = match (&self.origin, mapped.held) {
            (Origin::Live, None) => return Err(NOT_FOUND),
            (Origin::Live, Some(index)) => {
                let Held { file, modified, root } = &self.held[index];
                (file.clone(), *modified, root.clone())
            }
            (Origin::Recorded { symfs, written }, _) => {
                let file = self.recorded(mapped, symfs.is_some(), *written)?;
                let modified = modified(&file);
                (file.into(), modified, None)
            }
        };
        Binary::new(
            &mapped.path,
            file,
            modified,
            root.into_iter().chain(self.root.clone()).collect(),
        )
        .ok_or(NOT_ELF)
    }

    fn recorded(
        &self,
        mapped: &MappedFile,
        vouched_for: bool,
        written: Option<SystemTime>,
    ) -> Result<File, Reason> {
        let by_path = self.file(&mapped.path);
        let Some(id) = &mapped.build_id else {
            let file = by_path.ok_or(NOT_FOUND)?;
            let is_it = vouched_for
                || file.metadata().is_ok_and(|found| is_unchanged(&found, mapped, written));
            return is_it.then_some(file).ok_or("perhaps not the file that ran, and without a build id in the recording; --symfs / uses it anyway");
        };
        let reason = if by_path.is_some() { OTHER_BUILD } else { NOT_FOUND };
        // `perf record` keeps a copy, and `perf archive` carries it to another machine.
        let cached = std::env::home_dir()
            .map(|home| home.join(format!(".debug/.build-id/{}/elf", build_id_path(id))));
        let candidates =
            by_path.into_iter().chain(cached.and_then(|path| crate::host::open_regular(&path)));
        // Older versions of perf pad a short id with zeros.
        let matches = |found: Vec<u8>| {
            id.strip_prefix(&found[..])
                .is_some_and(|rest| !found.is_empty() && rest.iter().all(|&byte| byte == 0))
        };
        candidates.into_iter().find(|file| build_id(file).is_some_and(matches)).ok_or(reason)
    }

    /// A file of this machine, or of `--symfs`.
    pub fn file(&self, path: &str) -> Option<File> {
        self.root.as_ref()?.file(path)
    }
}

fn modified(file: &File) -> Option<SystemTime> {
    file.metadata().ok()?.modified().ok()
}

/// Whether a file is the `mapped` one, and has not been written `since`.
fn is_unchanged(found: &Metadata, mapped: &MappedFile, since: Option<SystemTime>) -> bool {
    // overlayfs has devices of its own, and may put the layer in an inode's high bits.
    let same_inode = mapped.inode == 0 || (found.ino() ^ mapped.inode).trailing_zeros() >= 32;
    let written_since = |time| {
        found.modified().is_ok_and(|modified| (time..=SystemTime::now()).contains(&modified))
    };
    same_inode && !since.is_some_and(written_since)
}
