//! Turns a sample's addresses into a [`Site`], in two steps.
//!
//! [`Locator::locate`] must run while the tasks are as they were at the sample, and is quick.
//! [`Locator::site`] reads symbols and DWARF, and can wait until the sampling is over.

mod binary;
mod fields;
mod finder;
mod jit;
mod kernel;
mod names;

use std::rc::Rc;

pub use finder::{Finder, Origin};
use indexmap::IndexSet;
pub use names::Names;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::{
    profile::{Frame, Frames, Key, Region, RegionKind, Site},
    tasks::{FileId, Mapping, Space, Tasks},
};

/// In a call chain, these say whose frames follow.
const MARKERS: std::ops::RangeFrom<u64> = (-4095_i64).cast_unsigned()..;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Image {
    Nowhere,
    Kernel,
    /// The anonymous code of this process.
    Jit(u32),
    File(FileId),
}

/// Of code, in a form that outlives its process. Only in a file is it no virtual address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    pub image: Image,
    pub offset: u64,
}

/// A [`Region`] whose name is still to be looked up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Area {
    kind: RegionKind,
    file: Option<FileId>,
    extent: Option<(u64, u64)>,
}

/// What is known of a data address.
#[derive(Clone, Copy, Debug)]
pub struct Data {
    pub area: Area,
    /// The binary that it is part of, and the linker's address for it.
    pub linked: Option<(FileId, u64)>,
}

/// A sample's addresses.
#[derive(Clone, Copy)]
pub struct Whereabouts<'a> {
    pub pid: u32,
    /// Not so for a sample of a guest, whose addresses mean nothing here.
    pub is_own: bool,
    pub ip: u64,
    pub address: u64,
    /// From the innermost frame, which `ip` replaces, outwards.
    pub chain: &'a [u64],
}

/// A [`Site`] without its names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Location {
    code: Option<Address>,
    callers: Option<usize>,
    area: Option<Area>,
    object: Option<(FileId, u64)>,
}

pub struct Locator {
    pub names: Names,
    /// Those that say which parts of a site are wanted.
    pub keys: Vec<Key>,
    chains: IndexSet<Box<[Address]>, FxBuildHasher>,
    chain: Vec<Address>,
    frames: FxHashMap<Address, Rc<Frames>>,
    named_chains: FxHashMap<usize, Rc<Frames>>,
}

impl Locator {
    pub fn new(finder: Finder, keys: &[Key]) -> Self {
        let keys = keys.iter().copied().filter(|key| key.needs_sites()).collect();
        Self {
            names: Names::new(finder),
            keys,
            chains: IndexSet::default(),
            chain: Vec::new(),
            frames: FxHashMap::default(),
            named_chains: FxHashMap::default(),
        }
    }

    fn wants(&self, key: Key) -> bool {
        self.keys.contains(&key)
    }

    pub fn locate(&mut self, tasks: &Tasks, at: Whereabouts<'_>) -> Location {
        let mut location = Location::default();
        if self.keys.iter().any(|key| key.needs_code()) {
            location.code = Some(self.code(tasks, at, at.ip));
        }
        if self.wants(Key::Stack) {
            location.callers = Some(self.callers(tasks, at));
        }
        if self.keys.iter().any(|key| key.needs_data()) {
            let data = self.data(tasks, at);
            location.area = self.wants(Key::Mapping).then_some(data.area);
            location.object =
                data.linked.filter(|_| self.wants(Key::Object)).and_then(|(file, address)| {
                    Some((file, self.names.binary(tasks, file).ok()?.variable_at(address)?.start))
                });
        }
        location
    }

    pub fn code(&mut self, tasks: &Tasks, at: Whereabouts<'_>, ip: u64) -> Address {
        let mapping =
            tasks.space(at.pid).and_then(|space| space.at(ip)).filter(|mapping| mapping.executable);
        let image = match mapping.map(|mapping| (mapping, mapping.holds_jit_code())) {
            _ if !at.is_own => Image::Nowhere,
            Some((mapping, false)) => {
                return Address { image: Image::File(mapping.file), offset: mapping.offset_of(ip) };
            }
            Some((_, true)) => {
                self.names.expect_jit(at.pid);
                Image::Jit(at.pid)
            }
            None if is_kernels(ip) => Image::Kernel,
            None => Image::Nowhere,
        };
        Address { image, offset: ip }
    }

    fn callers(&mut self, tasks: &Tasks, at: Whereabouts<'_>) -> usize {
        // The chain is that of the interrupt, which may have come on the other side of a system call.
        let in_kernel = is_kernels(at.ip);
        let frames = at.chain.iter().copied().filter(|frame| !MARKERS.contains(frame));
        let mut frames = frames.skip_while(|&frame| is_kernels(frame) && !in_kernel).peekable();
        frames.next_if(|&frame| is_kernels(frame) == in_kernel);
        self.chain.clear();
        for (callee, caller) in std::iter::once(at.ip).chain(frames.clone()).zip(frames) {
            // A return address is past its call, but where the kernel was entered is exact.
            let is_exact = is_kernels(callee) && !is_kernels(caller);
            let address = self.code(tasks, at, caller.saturating_sub((!is_exact).into()));
            // Without frame pointers, the kernel takes any number for a caller.
            self.chain.push(if address.image == Image::Nowhere {
                Address { offset: 0, ..address }
            } else {
                address
            });
        }
        self.chains
            .get_index_of(&self.chain[..])
            .unwrap_or_else(|| self.chains.insert_full(self.chain[..].into()).0)
    }

    pub fn data(&mut self, tasks: &Tasks, at: Whereabouts<'_>) -> Data {
        let bare = |kind| Data { area: Area { kind, file: None, extent: None }, linked: None };
        if !at.has_address() {
            return bare(RegionKind::Unknown);
        }
        let Some((space, mapping)) =
            tasks.space(at.pid).and_then(|space| Some((space, space.at(at.address)?)))
        else {
            return bare(if is_kernels(at.address) {
                RegionKind::Kernel
            } else {
                RegionKind::Unknown
            });
        };
        let linked = self.linked(tasks, space, &mapping, at.address);
        let own_kind = mapping.kind;
        let area = match linked {
            Some((file, _)) => Area { kind: RegionKind::Binary, file: Some(file), extent: None },
            None => Area {
                kind: if mapping.shared { RegionKind::Shared } else { own_kind },
                file: Some(mapping.file),
                extent: (own_kind == RegionKind::Anon)
                    .then_some((mapping.start, mapping.end - mapping.start)),
            },
        };
        Data { area, linked }
    }

    /// A binary's zeroed globals are in anonymous memory, after its mappings.
    fn linked(
        &mut self,
        tasks: &Tasks,
        space: &Space,
        mapping: &Mapping,
        address: u64,
    ) -> Option<(FileId, u64)> {
        let file = &tasks.files[mapping.file];
        let may_own = |code: &&Mapping| match mapping.kind {
            RegionKind::File => tasks.files[code.file].path == file.path,
            RegionKind::Anon | RegionKind::Heap => {
                code.start < address && code.kind == RegionKind::File
            }
            _ => false,
        };
        let mut candidates = space.code_around(mapping).filter(|_| !mapping.shared).filter(may_own);
        candidates.find_map(|code| {
            Some((
                code.file,
                self.names.binary(tasks, code.file).ok()?.address_beside(code, address)?,
            ))
        })
    }

    pub fn site(&mut self, tasks: &Tasks, location: Location) -> Site {
        let Location { code, callers, area, object } = location;
        let (symbol, line) = (self.wants(Key::Symbol), self.wants(Key::Line));
        let stack = callers.zip(code).map(|(callers, code)| {
            [
                self.named_chain(tasks, callers),
                Rc::new(self.stack_frames(tasks, code).into_iter().collect()),
            ]
        });
        Site {
            symbol: code.filter(|_| symbol || line).map(|code| self.names.function(tasks, code)),
            line: code.filter(|_| line).and_then(|code| self.frames(tasks, code).last().cloned()),
            region: area.map(|area| self.region(tasks, area)),
            object: object.map(|(file, start)| self.names.variable(tasks, file, start)),
            stack,
        }
    }

    /// The function at `code`, then those inlined there.
    pub fn frames(&mut self, tasks: &Tasks, code: Address) -> Rc<Frames> {
        self.frames
            .entry(code)
            .or_insert_with(|| Rc::new(self.names.frames(tasks, code).into_iter().collect()))
            .clone()
    }

    /// Those for a stack. Without their lines, far fewer stacks differ.
    fn stack_frames(&mut self, tasks: &Tasks, code: Address) -> Vec<Frame> {
        let (mut frames, has_lines) = (self.frames(tasks, code).to_vec(), self.wants(Key::Line));
        for frame in &mut frames {
            frame.source.take_if(|_| !has_lines);
        }
        frames
    }

    fn named_chain(&mut self, tasks: &Tasks, chain: usize) -> Rc<Frames> {
        if let Some(frames) = self.named_chains.get(&chain) {
            return frames.clone();
        }
        let addresses = self.chains[chain].clone().into_iter().rev();
        let frames =
            Rc::new(addresses.flat_map(|address| self.stack_frames(tasks, address)).collect());
        self.named_chains.entry(chain).or_insert(frames).clone()
    }

    pub fn region(&mut self, tasks: &Tasks, Area { kind, file, extent }: Area) -> Region {
        let name: Rc<str> = match file.map(|file| &tasks.files[file]) {
            Some(file) if extent.is_none() || file.path.starts_with('[') => {
                self.names.text(&file.path)
            }
            _ => self.names.text(&format!("[{kind}]")),
        };
        Region { kind, name, extent }
    }
}

impl Whereabouts<'_> {
    /// POWER says "none" with all ones, and the others with 0. Only the page may have been kept.
    pub fn has_address(&self) -> bool {
        self.is_own && !matches!(self.address, 0 | 0xffff_ffff_ffff_f000..)
    }
}

pub fn is_kernels(address: u64) -> bool {
    address.cast_signed() < 0
}
