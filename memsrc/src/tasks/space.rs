//! A process's address space. The kernel reports no unmapping: a mapping stays until another
//! takes its place.

use std::{cell::Cell, collections::BTreeMap, ops::Range, rc::Rc};

use super::{FileId, MappedFile};
use crate::profile::RegionKind;

const LARGEST_GAP_TO_HEAP: u64 = (1 << 30) + (1 << 16);

/// How many mappings a binary's data can be from its code.
const MAPPINGS_OF_A_BINARY: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mapping<File = FileId> {
    pub start: u64,
    pub end: u64,
    /// Of `start` in the file.
    pub offset: u64,
    pub file: File,
    /// That of the file.
    pub kind: RegionKind,
    pub executable: bool,
    pub shared: bool,
}

impl Mapping<MappedFile> {
    pub fn new(
        range: Range<u64>,
        offset: u64,
        file: MappedFile,
        executable: bool,
        shared: bool,
    ) -> Self {
        Self {
            start: range.start,
            end: range.end,
            offset,
            kind: file.kind(),
            file,
            executable,
            shared,
        }
    }
}

impl Mapping {
    /// Whether code in it was written by its process.
    pub const fn holds_jit_code(&self) -> bool {
        matches!(self.kind, RegionKind::Anon | RegionKind::Heap | RegionKind::Stack)
    }

    pub fn offset_of(&self, address: u64) -> u64 {
        self.offset.wrapping_add(address - self.start)
    }
}

#[derive(Clone, Default)]
pub struct Space {
    /// A fork or an exec makes another.
    pub id: u64,
    /// By their ends. A child shares them until it maps something.
    mappings: Rc<BTreeMap<u64, Mapping>>,
    /// The data and the code that the last searches led to. The next sample is mostly in them.
    recent: [Cell<Option<Mapping>>; 2],
    /// Of the first program that was mapped, with its globals, until the heap is found.
    program: Program,
}

#[derive(Clone, Copy, Default)]
enum Program {
    #[default]
    NotYet,
    EndsAt(u64),
    HasHeap,
}

impl Space {
    /// Whether `new` starts the heap. Newer kernels call that anonymous until it grows, but it
    /// always lies a random way past the program, and so hardly at a round address.
    pub fn starts_heap(&mut self, new: &Mapping<MappedFile>) -> bool {
        let kind = new.kind;
        let near = |end: u64| (end..end.saturating_add(LARGEST_GAP_TO_HEAP)).contains(&new.start);
        let (program, is_heap) = match self.program {
            _ if kind == RegionKind::Heap => (Program::HasHeap, false),
            Program::NotYet if new.executable && kind == RegionKind::File => {
                (Program::EndsAt(new.end), false)
            }
            Program::EndsAt(end) if new.start <= end || kind == RegionKind::File && near(end) => {
                (Program::EndsAt(new.end.max(end)), false)
            }
            Program::EndsAt(end)
                if kind == RegionKind::Anon
                    && !new.shared
                    && near(end)
                    && !new.start.is_multiple_of(1 << 24) =>
            {
                (Program::HasHeap, true)
            }
            unchanged => (unchanged, false),
        };
        self.program = program;
        is_heap
    }

    pub fn map(&mut self, new: Mapping) {
        if new.start >= new.end {
            return;
        }
        self.recent = <_>::default();
        let mappings = Rc::make_mut(&mut self.mappings);
        while let Some((_, &old)) =
            mappings.range(new.start + 1..).next().filter(|(_, old)| old.start < new.end)
        {
            mappings.remove(&old.end);
            if old.start < new.start {
                mappings.insert(new.start, Mapping { end: new.start, ..old });
            }
            if new.end < old.end {
                mappings.insert(
                    old.end,
                    Mapping { start: new.end, offset: old.offset_of(new.end), ..old },
                );
            }
        }
        mappings.insert(new.end, new);
    }

    #[inline]
    pub fn at(&self, address: u64) -> Option<Mapping> {
        let holds = |mapping: &Mapping| (mapping.start..mapping.end).contains(&address);
        self.recent.iter().find_map(|recent| recent.get().filter(holds)).or_else(|| {
            let (_, &next) = self.mappings.range(address.checked_add(1)?..).next()?;
            self.recent[usize::from(next.executable)].set(Some(next));
            Some(next).filter(holds)
        })
    }

    /// The nearest code before `mapping`, and from it on.
    pub fn code_around(&self, mapping: &Mapping) -> impl Iterator<Item = &Mapping> {
        let is_code = |mapping: &&Mapping| mapping.executable;
        let before = self
            .mappings
            .range(..mapping.end)
            .rev()
            .take(MAPPINGS_OF_A_BINARY)
            .map(|(_, mapping)| mapping)
            .find(is_code);
        let after = self
            .mappings
            .range(mapping.end..)
            .take(MAPPINGS_OF_A_BINARY)
            .map(|(_, mapping)| mapping)
            .find(is_code);
        before.into_iter().chain(after)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::tasks::files::Files;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_address_has_its_latest_mapping(ranges in prop::collection::vec((0..50_u64, 0..50_u64, 0..1000_u64), 0..20)) {
            let (mut space, file) = (Space::default(), Files::default().intern(MappedFile::default()));
            let all = ranges.iter().map(|&(start, end, offset)| Mapping { start, end, offset, file, kind: RegionKind::File, executable: false, shared: false });
            for (index, mapping) in all.clone().enumerate() {
                space.map(mapping);
                for address in (25..50).chain(0..=25) {
                    let latest = all.clone().take(index + 1).rfind(|mapping| (mapping.start..mapping.end).contains(&address));
                    prop_assert_eq!(space.at(address).map(|found| found.offset_of(address)), latest.map(|found| found.offset_of(address)));
                }
            }
        }
    }
}
