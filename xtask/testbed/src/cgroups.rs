//! Cgroups of a test's own.

use std::{fs, path::Path};

/// A new cgroup, removed with all below it when this is dropped.
pub struct Tree {
    mount: String,
    name: String,
}

impl Tree {
    /// Makes it at the top of the unified hierarchy.
    #[expect(clippy::new_without_default, reason = "it changes the machine")]
    pub fn new() -> Self {
        let mounts = fs::read_to_string("/proc/mounts").unwrap();
        let line = mounts.lines().find(|line| line.contains(" cgroup2 ")).expect("no cgroup2");
        let tree = Self {
            mount: line.split(' ').nth(1).unwrap().into(),
            name: format!("memsrc-test-{}", std::process::id()),
        };
        tree.make("");
        tree
    }

    /// The path of a cgroup below it, as memsrc reports it.
    pub fn path(&self, below: &str) -> String {
        format!("/{}/{below}", self.name)
    }

    /// The folder of a cgroup below it.
    pub fn folder(&self, below: &str) -> String {
        format!("{}{}", self.mount, self.path(below))
    }

    /// Makes a cgroup below it, and returns its folder.
    pub fn make(&self, below: &str) -> String {
        fs::create_dir_all(self.folder(below)).unwrap();
        self.folder(below)
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        remove(self.folder("").as_ref());
    }
}

/// Removes a cgroup and those below it, once their processes have ended.
pub fn remove(folder: &Path) {
    let below =
        fs::read_dir(folder).unwrap().flatten().filter(|entry| entry.file_type().unwrap().is_dir());
    below.for_each(|entry| remove(&entry.path()));
    crate::eventually(|| fs::remove_dir(folder).is_ok());
}
