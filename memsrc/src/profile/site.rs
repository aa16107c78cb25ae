//! Where in a program a sample was taken: its code and its data.

use std::{
    hash::{BuildHasher, Hash, Hasher},
    rc::Rc,
};

use rustc_hash::FxBuildHasher;

use super::Key;

/// Addresses that agree in these bits are in the same [`Region`].
pub const PAGE_MASK: u64 = !0xfff;

/// A function or a variable. Code that cannot be named goes by its file and offset.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Symbol {
    pub name: Rc<str>,
    pub binary: Option<Rc<str>>,
}

/// A place in a function, which may have been inlined.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Frame {
    pub function: Symbol,
    /// The source file and the line in it.
    pub source: Option<(Rc<str>, u32)>,
}

impl Frame {
    /// `/src/slot.c:212`.
    pub fn line(&self) -> Option<String> {
        self.source.as_ref().map(|(file, line)| format!("{file}:{line}"))
    }
}

/// A part of a call stack, from the outermost frame in. Many stacks share one, and hash it often.
#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Frames {
    hash: u64,
    frames: Box<[Frame]>,
}

impl FromIterator<Frame> for Frames {
    fn from_iter<I: IntoIterator<Item = Frame>>(frames: I) -> Self {
        let frames = frames.into_iter().collect();
        Self { hash: FxBuildHasher.hash_one(&frames), frames }
    }
}

impl Hash for Frames {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.hash.hash(state);
    }
}

impl std::ops::Deref for Frames {
    type Target = [Frame];

    fn deref(&self) -> &[Frame] {
        &self.frames
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum RegionKind {
    Heap,
    Stack,
    /// Large allocations, and the stacks of threads.
    Anon,
    /// A program's or library's own code and globals.
    Binary,
    File,
    Shared,
    Kernel,
    /// The sample has no address, or nothing is known to be there.
    Unknown,
}

impl std::fmt::Display for RegionKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        serde::Serialize::serialize(self, f)
    }
}

/// The mapping that holds some data.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Region {
    pub kind: RegionKind,
    pub name: Rc<str>,
    /// The start and size of one that has no name of its own.
    pub extent: Option<(u64, u64)>,
}

/// The parts that were not asked for are `None`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Site {
    /// The function that the instruction was compiled into.
    pub symbol: Option<Symbol>,
    /// The innermost of those that were inlined there.
    pub line: Option<Frame>,
    pub region: Option<Region>,
    /// Also `None` for data that is no global.
    pub object: Option<Symbol>,
    /// The callers, then the function with those inlined there.
    pub stack: Option<[Rc<Frames>; 2]>,
}

impl Site {
    /// Whether it has the part that `key` asks for, provided that objects came with their regions.
    pub fn has(&self, key: Key) -> bool {
        match key {
            Key::Symbol => self.symbol.is_some(),
            Key::Line => self.line.is_some(),
            _ => self.region.is_some() || !key.needs_data(),
        }
    }

    /// Only what `keys` ask for.
    pub fn under(self: &Rc<Self>, keys: &[Key]) -> Rc<Self> {
        let keep = |key| keys.contains(&key);
        let site = Self {
            symbol: self.symbol.clone().filter(|_| keep(Key::Symbol) || keep(Key::Line)),
            line: self.line.clone().filter(|_| keep(Key::Line)),
            region: self.region.clone().filter(|_| keep(Key::Mapping)),
            object: self.object.clone().filter(|_| keep(Key::Object)),
            stack: self.stack.clone().filter(|_| keep(Key::Stack)),
        };
        if site == **self { self.clone() } else { site.into() }
    }
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// What is wanted of which samples.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Interest {
    /// One process, or all in scope.
    pub pid: Option<u32>,
    pub keys: Vec<Key>,
    /// The size of the cache lines to rank, if any are to be.
    pub line_size: Option<u8>,
}

impl Interest {
    pub fn is_empty(&self) -> bool {
        self.line_size.is_none() && !self.keys.iter().any(|key| key.needs_sites())
    }

    pub fn needs_code(&self) -> bool {
        self.line_size.is_some() || self.keys.iter().any(|key| key.needs_code())
    }

    pub fn needs_data(&self) -> bool {
        self.line_size.is_some() || self.keys.iter().any(|key| key.needs_data())
    }

    /// The bits that matter of a sample's code address, and of its data address.
    pub fn masks(&self) -> (u64, u64) {
        let is_exact = self.line_size.is_some() || self.keys.contains(&Key::Object);
        let data = if is_exact { u64::MAX } else { PAGE_MASK };
        (if self.needs_code() { u64::MAX } else { 0 }, if self.needs_data() { data } else { 0 })
    }
}
