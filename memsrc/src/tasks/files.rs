//! What processes map. Mappings of one file share an id, whatever path they reach it by.

use rustc_hash::FxHashMap;

use crate::profile::RegionKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId(usize);

/// A file, or what the kernel calls some anonymous memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct MappedFile {
    pub path: String,
    pub device: (u32, u32),
    pub inode: u64,
    /// Tells the files apart that had one inode in turn. `/proc` does not give it, and leaves 0.
    pub generation: u64,
    pub build_id: Option<Vec<u8>>,
    /// The IPC namespace of a System V segment, whose inode is unique only there.
    pub namespace: Option<u64>,
    /// Which of the binaries that a live run holds open it is.
    pub held: Option<usize>,
}

impl MappedFile {
    pub fn is_system_v(&self) -> bool {
        self.path.starts_with("/SYSV")
    }

    /// What a private mapping of it is.
    pub fn kind(&self) -> RegionKind {
        match self.path.as_str() {
            "[heap]" => RegionKind::Heap,
            "[vdso]" | "[vvar]" | "[vvar_vclock]" | "[vsyscall]" => RegionKind::Kernel,
            "" | "//anon" | "/dev/zero" | "/anon_hugepage" => RegionKind::Anon,
            name if name.starts_with("[stack") => RegionKind::Stack,
            name if name.starts_with("[anon") => RegionKind::Anon,
            _ => RegionKind::File,
        }
    }
}

#[derive(Default)]
pub struct Files {
    all: Vec<MappedFile>,
    /// By all but the generation, and but the path where there is an inode to go by.
    alike: FxHashMap<MappedFile, Vec<FileId>>,
}

impl Files {
    pub fn intern(&mut self, mut file: MappedFile) -> FileId {
        file.path.truncate(file.path.strip_suffix(" (deleted)").unwrap_or(&file.path).len());
        let path =
            if file.inode == 0 || file.is_system_v() { file.path.clone() } else { String::new() };
        let alike =
            self.alike.entry(MappedFile { path, generation: 0, ..file.clone() }).or_default();
        let fits = |id: &&FileId| {
            file.generation == 0 || [0, file.generation].contains(&self.all[id.0].generation)
        };
        // A file that is made again and again is mapped only while it is among the latest.
        if let Some(&id) = alike.iter().rev().take(64).find(fits) {
            self.all[id.0].generation |= file.generation;
            return id;
        }
        let id = FileId(self.all.len());
        alike.push(id);
        self.all.push(file);
        id
    }
}

impl std::ops::Index<FileId> for Files {
    type Output = MappedFile;

    fn index(&self, id: FileId) -> &MappedFile {
        &self.all[id.0]
    }
}
