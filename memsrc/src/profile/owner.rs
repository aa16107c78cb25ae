//! Who a sample belongs to.

use std::{borrow::Cow, rc::Rc};

use memsrc_common::tables::RawName;

use super::{Cgroup, Container, Names, Pod, Site};

/// What rows can be grouped by.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, clap::ValueEnum, serde::Serialize, serde::Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum Key {
    /// Process
    Pid,
    /// Thread
    Tid,
    /// Name of the thread
    Comm,
    /// Path in the cgroup v2 tree
    Cgroup,
    /// Container or systemd unit
    Container,
    /// Kubernetes pod
    Pod,
    /// CPU that ran it
    Cpu,
    /// NUMA node of that CPU
    Node,
    /// Function
    Symbol,
    /// Line of source code
    Line,
    /// Heap, stack, file or shared memory that holds the data
    Mapping,
    /// Global variable
    Object,
    /// Call stack, which only some formats have
    #[value(skip)]
    #[serde(skip_deserializing)]
    Stack,
}

impl std::fmt::Display for Key {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        serde::Serialize::serialize(self, f)
    }
}

impl Key {
    /// Each once, where it first stands.
    pub fn distinct(keys: &[Self]) -> Vec<Self> {
        keys.iter().copied().collect::<indexmap::IndexSet<_>>().into_iter().collect()
    }

    /// As `--by` takes them.
    pub fn list<'a>(keys: impl IntoIterator<Item = &'a Self>) -> String {
        keys.into_iter().map(Self::to_string).collect::<Vec<_>>().join(",")
    }

    pub fn needs_cgroups(self) -> bool {
        matches!(self, Self::Cgroup | Self::Container | Self::Pod)
    }

    pub fn needs_code(self) -> bool {
        matches!(self, Self::Symbol | Self::Line | Self::Stack)
    }

    pub fn needs_data(self) -> bool {
        matches!(self, Self::Mapping | Self::Object)
    }

    pub fn needs_sites(self) -> bool {
        self.needs_code() || self.needs_data()
    }

    pub fn needs_pids(self) -> bool {
        matches!(self, Self::Pid | Self::Tid)
    }

    /// Whether rows under these keys go by the name of the thread and not of its process.
    pub fn names_threads(keys: &[Self]) -> bool {
        keys.contains(&Self::Tid) || keys.contains(&Self::Comm)
    }
}

/// The name of a task: up to 15 bytes that the task itself chose.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name([u8; 16]);

impl Name {
    /// The name of the idle tasks, one for each CPU, which all have PID 0.
    pub const IDLE: Self = Self(*b"swapper\0\0\0\0\0\0\0\0\0");

    /// A name whose [`Self::text`] is `text`.
    pub fn from_text(text: &str) -> Self {
        let valid: Vec<_> = text.split(char::REPLACEMENT_CHARACTER).map(str::as_bytes).collect();
        valid.join(&0xff).as_slice().into()
    }

    /// A recording may never name a task.
    pub fn known(&self) -> Option<&Self> {
        (self.0[0] != 0).then_some(self)
    }

    pub fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.0.split(|&byte| byte == 0).next().unwrap_or_default())
    }
}

impl From<&[u8]> for Name {
    fn from(bytes: &[u8]) -> Self {
        let padded: [u8; 16] = std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0));
        bytemuck::must_cast::<_, RawName>(padded).into()
    }
}

impl From<RawName> for Name {
    /// Stops at the first NUL, since older kernels leave the rest of a longer name behind it.
    fn from(words: RawName) -> Self {
        let name = u128::from_le_bytes(bytemuck::must_cast(words));
        let length = name.to_le_bytes().iter().position(|&byte| byte == 0).unwrap_or(15);
        Self((name & ((1 << (8 * length)) - 1)).to_le_bytes())
    }
}

/// One program in one process: an exec, a new name or a reused PID makes another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Process {
    pub pid: u32,
    /// Nanoseconds since boot.
    pub started: u64,
    pub name: Name,
}

/// A row's identity. The parts that were not asked for are `None`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Owner {
    pub process: Option<Process>,
    pub tid: Option<u32>,
    pub thread_name: Option<Name>,
    pub cgroup: Option<Rc<Cgroup>>,
    /// Taken from the cgroup when rows are grouped, like `pod`.
    pub container: Option<Rc<Container>>,
    pub pod: Option<Rc<Pod>>,
    pub cpu: Option<u32>,
    pub node: Option<u32>,
    pub site: Option<Rc<Site>>,
}

impl Owner {
    /// The thread's name if the row has one, else the process's.
    pub fn name(&self) -> Option<&Name> {
        self.thread_name.as_ref().or(self.process.as_ref().map(|process| &process.name))
    }

    /// With the container and pod of its cgroup, if it has one.
    pub fn with_names(&self) -> Self {
        let Names { container, pod } = self.names();
        Self { container, pod, ..self.clone() }
    }

    /// Its cgroup, or one without a path that has its container and pod.
    pub fn as_cgroup(&self) -> Rc<Cgroup> {
        self.cgroup.clone().unwrap_or_else(|| {
            let cgroup = Cgroup::new(0, None);
            cgroup.names.replace(self.names());
            cgroup
        })
    }

    fn names(&self) -> Names {
        match &self.cgroup {
            Some(cgroup) => cgroup.names.borrow().clone(),
            None => Names { container: self.container.clone(), pod: self.pod.clone() },
        }
    }

    /// Only what `keys` ask for.
    pub fn under(&self, keys: &[Key]) -> Self {
        let keep = |key| keys.contains(&key);
        // A container's name says little without its pod's.
        let named = keep(Key::Container) || keep(Key::Pod);
        let Names { container, pod } = if named { self.names() } else { Names::default() };
        Self {
            cgroup: self.cgroup.as_ref().filter(|_| keep(Key::Cgroup)).cloned(),
            container: container.filter(|_| keep(Key::Container)),
            pod,
            process: self.process.filter(|_| keep(Key::Pid) || keep(Key::Tid)),
            tid: self.tid.filter(|_| keep(Key::Tid)),
            thread_name: self.name().copied().filter(|_| Key::names_threads(keys)),
            cpu: self.cpu.filter(|_| keep(Key::Cpu)),
            node: self.node.filter(|_| keep(Key::Node)),
            site: (self.site.as_ref().filter(|_| keys.iter().any(|key| key.needs_sites())))
                .map(|site| site.under(keys)),
        }
    }
}
