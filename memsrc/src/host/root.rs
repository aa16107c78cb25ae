//! Reads files that others control, as if one folder were `/`: no link leads out of it, and no
//! pipe, device or huge file can hold memsrc up.

use std::{
    fs::File,
    io::{self, Read},
    os::fd::{AsRawFd, OwnedFd},
    path::Path,
};

use rustix::fs::{Dir, FileType, Mode, OFlags, ResolveFlags, fstat, open, openat2};
use serde::de::DeserializeOwned;

/// Far more than the state of thousands of containers takes.
const LARGEST_FILE: u64 = 16 << 20;
const LARGEST_FOLDER: usize = 100_000;

pub struct Root(OwnedFd);

impl Root {
    pub fn open(folder: &Path) -> io::Result<Self> {
        Ok(Self(open(folder, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?))
    }

    fn resolve(&self, path: &str, flags: OFlags) -> Option<OwnedFd> {
        openat2(&self.0, path, flags | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::IN_ROOT).ok()
    }

    pub fn exists(&self, path: &str) -> bool {
        self.resolve(path, OFlags::PATH).is_some()
    }

    pub fn file(&self, path: &str) -> Option<File> {
        regular(&self.resolve(path, OFlags::PATH)?)
    }

    pub fn text(&self, path: &str) -> Option<String> {
        io::read_to_string(self.file(path)?.take(LARGEST_FILE)).ok()
    }

    pub fn json<T: DeserializeOwned>(&self, path: &str) -> Option<T> {
        serde_json::from_str(&self.text(path)?).ok()
    }

    /// The names in a folder, less the hidden ones. One that cannot be read is empty.
    pub fn list(&self, path: &str) -> Vec<String> {
        let folder = self.resolve(path, OFlags::DIRECTORY).and_then(|folder| Dir::new(folder).ok());
        let entries = folder.into_iter().flatten().map_while(Result::ok).take(LARGEST_FOLDER);
        let names = entries.map(|entry| entry.file_name().to_string_lossy().into_owned());
        names.filter(|name| !name.starts_with('.')).collect()
    }
}

/// Opens `path`, following any link, if it is a regular file.
pub fn open_regular(path: &Path) -> Option<File> {
    regular(&open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?)
}

/// Merely opening a device can set it off, so this looks first, and then opens that very file.
fn regular(found: &OwnedFd) -> Option<File> {
    fstat(found).ok().filter(|stat| FileType::from_raw_mode(stat.st_mode).is_file())?;
    File::open(format!("/proc/self/fd/{}", found.as_raw_fd())).ok()
}
