//! Finds the member of a global variable at some offset, from the types in DWARF.

use std::{cmp::Reverse, fmt::Write, fs::File, ops::Range};

use gimli::{
    AttributeValue, DwAt, Dwarf, DwarfSections, EndianSlice, Operation, RunTimeEndian, Unit,
    UnitOffset, UnitSectionOffset, constants as dw,
};
use object::{Object, ObjectSection};
use rustc_hash::FxHashMap;

use super::binary::with_elf;

/// Types that are nested deeper, or refer to themselves, end here.
const DEEPEST: usize = 64;
const LARGEST_SECTION: u64 = 1 << 32;

type Reader<'a> = EndianSlice<'a, RunTimeEndian>;
type Entry<'a> = gimli::DebuggingInformationEntry<Reader<'a>>;
/// The index of a unit, and an entry in it.
type Place = (usize, UnitOffset);

pub struct Variables {
    sections: DwarfSections<Vec<u8>>,
    endian: RunTimeEndian,
    /// Where each unit starts, in order.
    units: Vec<UnitSectionOffset>,
    by_address: FxHashMap<u64, Place>,
}

impl Variables {
    pub fn read(file: &File) -> Option<Self> {
        let (sections, endian) = with_elf(file, |elf| {
            let load = |id: gimli::SectionId| {
                use gimli::SectionId::{
                    DebugAbbrev, DebugAddr, DebugInfo, DebugLine, DebugLineStr, DebugStr,
                    DebugStrOffsets,
                };
                let needed = matches!(
                    id,
                    DebugAbbrev
                        | DebugAddr
                        | DebugInfo
                        | DebugLine
                        | DebugLineStr
                        | DebugStr
                        | DebugStrOffsets
                );
                let packed = elf
                    .section_by_name(id.name())
                    .filter(|_| needed)
                    .map(|section| section.compressed_data())
                    .transpose()?;
                let packed = packed.filter(|packed| packed.uncompressed_size < LARGEST_SECTION);
                Ok::<_, object::Error>(
                    packed
                        .map(object::CompressedData::decompress)
                        .transpose()?
                        .unwrap_or_default()
                        .into_owned(),
                )
            };
            let endian =
                if elf.is_little_endian() { RunTimeEndian::Little } else { RunTimeEndian::Big };
            Some((DwarfSections::load(load).ok()?, endian))
        })?;
        let dwarf = sections.borrow(|section| EndianSlice::new(section, endian));
        let (mut units, mut by_address, mut headers) =
            (Vec::new(), FxHashMap::default(), dwarf.units());
        while let Ok(Some(header)) = headers.next() {
            let Ok(unit) = dwarf.unit(header) else { continue };
            let mut entries = unit.entries();
            while let Ok(Some(entry)) = entries.next_dfs() {
                by_address.extend(
                    fixed_address(&dwarf, &unit, entry)
                        .map(|address| (address, (units.len(), entry.offset()))),
                );
            }
            units.push(header.offset());
        }
        Some(Self { sections, endian, units, by_address })
    }

    /// `[3].count`, for `offset` bytes into the variable at `address`.
    pub fn field(&self, address: u64, offset: u64) -> Option<String> {
        let dwarf = self.sections.borrow(|section| EndianSlice::new(section, self.endian));
        let mut types = Types { dwarf, starts: &self.units, units: FxHashMap::default() };
        let variable = *self.by_address.get(&address)?;
        // C++ defines a variable in one entry and gives its type in another.
        let declaration = types.follow(variable, dw::DW_AT_specification).unwrap_or(variable);
        let (mut path, mut offset) = (String::new(), offset);
        let mut current = types
            .follow(variable, dw::DW_AT_type)
            .or_else(|| types.follow(declaration, dw::DW_AT_type))?;
        for _ in 0..DEEPEST {
            let Some(inner) = types.descend(current, &mut offset, &mut path) else { break };
            current = inner;
        }
        Some(path).filter(|path| !path.is_empty())
    }
}

fn fixed_address<'a>(
    dwarf: &Dwarf<Reader<'a>>,
    unit: &Unit<Reader<'a>>,
    entry: &Entry<'a>,
) -> Option<u64> {
    let location =
        (entry.tag() == dw::DW_TAG_variable).then(|| entry.attr_value(dw::DW_AT_location))??;
    match location.exprloc_value()?.operations(unit.encoding()).next().ok()?? {
        Operation::Address { address } => Some(address),
        Operation::AddressIndex { index } => dwarf.address(unit, index).ok(),
        _ => None,
    }
}

struct Types<'a> {
    dwarf: Dwarf<Reader<'a>>,
    starts: &'a [UnitSectionOffset],
    units: FxHashMap<usize, Option<Unit<Reader<'a>>>>,
}

impl<'a> Types<'a> {
    fn unit(&mut self, index: usize) -> Option<&Unit<Reader<'a>>> {
        let parse = || {
            self.dwarf
                .unit(
                    self.dwarf
                        .debug_info
                        .header_from_offset(gimli::DebugInfoOffset(self.starts[index].0))
                        .ok()?,
                )
                .ok()
        };
        self.units.entry(index).or_insert_with(parse).as_ref()
    }

    fn entry(&mut self, (unit, offset): Place) -> Option<Entry<'a>> {
        self.unit(unit)?.entry(offset).ok()
    }

    fn number(&mut self, place: Place, name: DwAt) -> Option<u64> {
        self.entry(place)?.attr_value(name)?.udata_value()
    }

    fn name(&mut self, place: Place) -> Option<String> {
        let name = self.entry(place)?.attr_value(dw::DW_AT_name)?;
        Some(
            self.dwarf
                .attr_string(self.units.get(&place.0)?.as_ref()?, name)
                .ok()?
                .to_string_lossy()
                .into(),
        )
    }

    fn follow(&mut self, place: Place, name: DwAt) -> Option<Place> {
        match self.entry(place)?.attr_value(name)? {
            AttributeValue::UnitRef(offset) => Some((place.0, offset)),
            AttributeValue::DebugInfoRef(offset) => {
                let unit =
                    self.starts.partition_point(|start| start.0 <= offset.0).checked_sub(1)?;
                Some((unit, UnitOffset(offset.0 - self.starts[unit].0)))
            }
            _ => None,
        }
    }

    fn children(&mut self, (unit, offset): Place, tags: &[gimli::DwTag]) -> Option<Vec<Place>> {
        let mut tree = self.unit(unit)?.entries_tree(Some(offset)).ok()?;
        let (mut children, mut found) = (tree.root().ok()?.children(), Vec::new());
        while let Some(child) = children.next().ok()? {
            found.extend(
                tags.contains(&child.entry().tag()).then_some((unit, child.entry().offset())),
            );
        }
        Some(found)
    }

    /// The lengths of an array, outermost first.
    fn dimensions(&mut self, array: Place) -> Option<Vec<Option<u64>>> {
        let ranges = self.children(array, &[dw::DW_TAG_subrange_type])?.into_iter();
        Some(
            ranges
                .map(|range| {
                    self.number(range, dw::DW_AT_count)
                        .or_else(|| self.number(range, dw::DW_AT_upper_bound)?.checked_add(1))
                })
                .collect(),
        )
    }

    fn size(&mut self, mut kind: Place) -> Option<u64> {
        let mut elements = 1_u64;
        for _ in 0..DEEPEST {
            let tag = self.entry(kind)?.tag();
            let pointer = matches!(tag, dw::DW_TAG_pointer_type | dw::DW_TAG_reference_type)
                .then_some(self.unit(kind.0)?.encoding().address_size.into());
            if let Some(size) = self.number(kind, dw::DW_AT_byte_size).or(pointer) {
                return size.checked_mul(elements);
            }
            if tag == dw::DW_TAG_array_type {
                elements = self
                    .dimensions(kind)?
                    .into_iter()
                    .try_fold(elements, |all, length| all.checked_mul(length?))?;
            }
            kind = self.follow(kind, dw::DW_AT_type)?;
        }
        None
    }

    /// The bytes of a member in its structure. A virtual base has none that are fixed.
    fn extent(&mut self, member: Place) -> Option<Range<u64>> {
        let location = self.entry(member)?.attr_value(dw::DW_AT_data_member_location);
        let start = location.map_or(Some(0), |location| location.udata_value())?;
        if let Some(first) = self.number(member, dw::DW_AT_data_bit_offset) {
            return Some(
                first / 8..first.checked_add(self.number(member, dw::DW_AT_bit_size)?)?.div_ceil(8),
            );
        }
        let kind = self.follow(member, dw::DW_AT_type)?;
        Some(start..start.saturating_add(self.size(kind).unwrap_or(u64::MAX)))
    }

    /// Takes one step into the type `outer`, and returns the type found there.
    fn descend(&mut self, outer: Place, offset: &mut u64, path: &mut String) -> Option<Place> {
        match self.entry(outer)?.tag() {
            dw::DW_TAG_typedef
            | dw::DW_TAG_const_type
            | dw::DW_TAG_volatile_type
            | dw::DW_TAG_atomic_type => self.follow(outer, dw::DW_AT_type),
            dw::DW_TAG_array_type => {
                let (element, lengths) =
                    (self.follow(outer, dw::DW_AT_type)?, self.dimensions(outer)?);
                let size = self.size(element)?;
                for depth in 1..=lengths.len() {
                    let stride = lengths[depth..]
                        .iter()
                        .try_fold(size, |all, &length| all.checked_mul(length?))?;
                    write!(path, "[{}]", offset.checked_div(stride)?).ok()?;
                    *offset %= stride;
                }
                Some(element)
            }
            dw::DW_TAG_structure_type | dw::DW_TAG_class_type | dw::DW_TAG_union_type => {
                let mut members =
                    self.children(outer, &[dw::DW_TAG_member, dw::DW_TAG_inheritance])?;
                members.retain(|&member| {
                    self.entry(member)
                        .is_some_and(|entry| entry.attr_value(dw::DW_AT_declaration).is_none())
                });
                let holders = members.iter().filter_map(|&member| {
                    let (extent, kind) =
                        (self.extent(member)?, self.follow(member, dw::DW_AT_type)?);
                    let is_own = self.entry(member)?.tag() == dw::DW_TAG_member;
                    extent.contains(offset).then_some((member, extent.start, kind, is_own))
                });
                // One of unknown size ends where the next starts, and an empty base takes no room.
                let (member, start, kind, _) =
                    holders.min_by_key(|&(_, start, _, is_own)| Reverse((start, is_own)))?;
                // The layers of an atomic or a cell only wrap one value.
                let wraps =
                    members.len() == 1 && self.name(outer).is_some_and(|name| is_wrapper(&name));
                if let Some(name) = self.name(member).filter(|_| !wraps) {
                    // Rust's tuples count their members so.
                    write!(
                        path,
                        ".{}",
                        name.strip_prefix("__")
                            .filter(|rest| rest.parse::<u8>().is_ok())
                            .unwrap_or(&name)
                    )
                    .ok()?;
                }
                *offset -= start;
                Some(kind)
            }
            _ => None,
        }
    }
}

fn is_wrapper(name: &str) -> bool {
    ["Atomic", "UnsafeCell<", "Cell<", "Align", "atomic<", "__atomic_base<", "array<"]
        .iter()
        .any(|start| name.starts_with(start))
}
