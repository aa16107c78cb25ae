//! A cgroup, and the container and pod that it belongs to.

use std::{
    cell::RefCell,
    cmp::Ordering,
    hash::{BuildHasher, Hash, Hasher},
    rc::Rc,
};

use rustc_hash::FxBuildHasher;

/// As many digits of an id as the runtimes show.
const SHORT_ID: usize = 12;

/// A Kubernetes pod.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Pod {
    pub namespace: Option<String>,
    pub name: Option<String>,
    pub uid: String,
}

impl Pod {
    /// Its name, or else the start of its UID.
    pub fn name(&self) -> &str {
        self.name.as_deref().unwrap_or_else(|| short_id(&self.uid))
    }

    /// `namespace/name`.
    pub fn full_name(&self) -> String {
        self.namespace
            .as_ref()
            .map_or_else(|| self.name().into(), |namespace| format!("{namespace}/{}", self.name()))
    }
}

/// A container or a systemd unit. It has a name, an id or both.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Container {
    pub name: Option<String>,
    pub id: Option<String>,
    pub is_unit: bool,
}

impl Container {
    /// Its name, or else its short id.
    pub fn name(&self) -> &str {
        self.name.as_deref().unwrap_or_else(|| short_id(self.id.as_deref().unwrap_or_default()))
    }
}

/// The start of a container's id, or the first group of a pod's UID.
pub fn short_id(id: &str) -> &str {
    let group = id.split('-').next().unwrap_or(id);
    group.get(..SHORT_ID).unwrap_or(group)
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Names {
    pub container: Option<Rc<Container>>,
    pub pod: Option<Rc<Pod>>,
}

impl Names {
    /// Takes what `found` has, but gives up no name: a runtime's files go when its container does.
    pub fn improve(&mut self, found: Self) {
        if self.container.as_ref().is_none_or(|container| container.name.is_none()) {
            self.container = found.container;
        }
        if self.pod.as_ref().is_none_or(|pod| pod.name.is_none()) {
            self.pod = found.pod;
        }
    }

    /// Whether nothing goes by its id for want of a name.
    pub fn are_complete(&self) -> bool {
        self.container.as_ref().is_none_or(|container| container.name.is_some())
            && self.pod.as_ref().is_none_or(|pod| pod.name.is_some())
    }
}

/// Cgroups are the same if their paths are, so a service keeps its row across a restart.
#[derive(Debug)]
pub struct Cgroup {
    pub id: u64,
    /// From the root, starting with `/`. `None` outside the part of the tree that is mounted.
    pub path: Option<String>,
    /// A runtime may write a name down after the first samples, which then get it too.
    pub names: RefCell<Names>,
    /// Of its identity, which is long and hashed often.
    hash: u64,
}

impl Cgroup {
    pub fn new(id: u64, path: Option<String>) -> Rc<Self> {
        let hash = FxBuildHasher.hash_one(path.as_deref().ok_or(id));
        Rc::new(Self { id, path, names: RefCell::default(), hash })
    }

    fn identity(&self) -> Result<&str, u64> {
        self.path.as_deref().ok_or(self.id)
    }
}

impl PartialEq for Cgroup {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Cgroup {}

impl PartialOrd for Cgroup {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Cgroup {
    fn cmp(&self, other: &Self) -> Ordering {
        self.identity().cmp(&other.identity())
    }
}

impl Hash for Cgroup {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.hash.hash(state);
    }
}
