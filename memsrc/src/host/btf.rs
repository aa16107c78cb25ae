//! Just enough of BTF to find functions and the offsets of members, in one pass.
//!
//! aya keeps members private, and the general parsers take longer than all the rest of start-up.

use bytes::{Buf, TryGetError};

const MAGIC: u16 = 0xeb9f;
const HEAD_BYTES: usize = 12;
const MEMBER_BYTES: usize = 12;
/// Deeper than the kernel nests anonymous members, and an end to cycles.
const MAX_NESTING: u32 = 8;

mod kind {
    pub const STRUCT: u32 = 4;
    pub const UNION: u32 = 5;
    pub const FUNC: u32 = 12;
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("it is not BTF")]
    Magic,
    #[error("it is cut short")]
    Truncated,
    #[error("it has a type of kind {0}, which is newer than this memsrc")]
    Kind(u32),
}

impl From<TryGetError> for Malformed {
    fn from(_: TryGetError) -> Self {
        Self::Truncated
    }
}

pub struct Btf<'a> {
    types: &'a [u8],
    strings: &'a [u8],
    /// Where each type starts. Ids start at 1.
    starts: Vec<u32>,
}

#[derive(Clone, Copy)]
struct Type<'a> {
    name: u32,
    info: u32,
    tail: &'a [u8],
}

impl<'a> Type<'a> {
    /// Takes one type off the front of `bytes`.
    fn take(bytes: &mut &'a [u8]) -> Result<Self, Malformed> {
        let mut head = bytes.split_off(..HEAD_BYTES).ok_or(Malformed::Truncated)?;
        let found = Self { name: head.get_u32_ne(), info: head.get_u32_ne(), tail: &[] };
        let tail = bytes.split_off(..found.tail_bytes()?).ok_or(Malformed::Truncated)?;
        Ok(Self { tail, ..found })
    }

    fn kind(self) -> u32 {
        self.info >> 24 & 0x1f
    }

    fn has_members(self) -> bool {
        matches!(self.kind(), kind::STRUCT | kind::UNION)
    }

    /// How many bytes follow the three words that every type has.
    fn tail_bytes(self) -> Result<usize, Malformed> {
        let items = (self.info & 0xffff) as usize;
        Ok(match self.kind() {
            2 | 7..=12 | 16 | 18 => 0,
            1 | 14 | 17 => 4,
            3 => 12,
            6 | 13 => 8 * items,
            4 | 5 | 15 | 19 => 12 * items,
            unknown => return Err(Malformed::Kind(unknown)),
        })
    }
}

impl<'a> Btf<'a> {
    pub fn parse(file: &'a [u8]) -> Result<Self, Malformed> {
        let mut header = file;
        if header.try_get_u16_ne()? != MAGIC {
            return Err(Malformed::Magic);
        }
        let _version_and_flags = header.try_get_u16_ne()?;
        let body = file.get(header.try_get_u32_ne()? as usize..).ok_or(Malformed::Truncated)?;
        let mut section = || {
            let (start, length) = (header.try_get_u32_ne()?, header.try_get_u32_ne()?);
            let section = body.get(start as usize..).and_then(|rest| rest.get(..length as usize));
            section.ok_or(Malformed::Truncated)
        };
        let (types, strings) = (section()?, section()?);
        let (mut rest, mut starts) = (types, Vec::new());
        while !rest.is_empty() {
            starts.extend(u32::try_from(types.len() - rest.len()));
            Type::take(&mut rest)?;
        }
        Ok(Self { types, strings, starts })
    }

    fn get(&self, id: u32) -> Option<Type<'a>> {
        let start = *self.starts.get(id.checked_sub(1)? as usize)?;
        Type::take(&mut &self.types[start as usize..]).ok()
    }

    fn find(&self, name: &str, fits: fn(Type<'a>) -> bool) -> Option<(u32, Type<'a>)> {
        let mut types = (1..).map_while(|id| Some((id, self.get(id)?)));
        types.find(|&(_, found)| fits(found) && self.spells(found.name, name))
    }

    /// The id of a function.
    pub fn function(&self, name: &str) -> Option<u32> {
        self.find(name, |found| found.kind() == kind::FUNC).map(|(id, _)| id)
    }

    /// A struct or union.
    pub fn structure(&self, name: &str) -> Option<Structure<'_>> {
        let (_, definition) = self.find(name, Type::has_members)?;
        Some(Structure { btf: self, definition })
    }

    fn spells(&self, offset: u32, name: &str) -> bool {
        let rest = self.strings.get(offset as usize..).unwrap_or_default();
        rest.get(name.len()) == Some(&0) && rest.starts_with(name.as_bytes())
    }
}

#[derive(Clone, Copy)]
pub struct Structure<'a> {
    btf: &'a Btf<'a>,
    definition: Type<'a>,
}

impl Structure<'_> {
    /// The byte offset of a member, which may be inside anonymous ones.
    pub fn offset(self, member: &str) -> Option<u32> {
        self.search(member, MAX_NESTING)
    }

    fn search(self, wanted: &str, depth: u32) -> Option<u32> {
        // With its top bit set, a type keeps bit-field widths in the offsets' top byte.
        let mask = if self.definition.info >> 31 == 1 { 0xff_ffff } else { u32::MAX };
        self.definition.tail.chunks_exact(MEMBER_BYTES).find_map(|mut member| {
            let (name, id) = (member.get_u32_ne(), member.get_u32_ne());
            let offset = (member.get_u32_ne() & mask) / 8;
            if name != 0 {
                return self.btf.spells(name, wanted).then_some(offset);
            }
            let inner = Self { definition: self.btf.get(id).filter(|t| t.has_members())?, ..self };
            inner.search(wanted, depth.checked_sub(1)?)?.checked_add(offset)
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// `int`, `union { int b; }`, `struct outer { int a: 3; union { … }; }` and a function `run`.
    fn example() -> Vec<u8> {
        let strings = b"\0outer\0a\0b\0run\0";
        #[rustfmt::skip]
        let types = [
            0, 1 << 24, 4, 32,
            0, kind::UNION << 24 | 1, 4, 9, 1, 0,
            1, 1 << 31 | kind::STRUCT << 24 | 2, 16, 7, 1, 3 << 24 | 32, 0, 2, 64,
            11, kind::FUNC << 24, 0,
        ];
        let size = u32::try_from(size_of_val(&types)).unwrap();
        let header = [24, 0, size, size, strings.len().try_into().unwrap()];
        let words = header.iter().chain(&types).flat_map(|word| word.to_ne_bytes());
        MAGIC.to_ne_bytes().into_iter().chain([1, 0]).chain(words).chain(*strings).collect()
    }

    #[test]
    fn finds_functions_and_nested_members() {
        let file = example();
        let btf = Btf::parse(&file).unwrap();
        let outer = btf.structure("outer").unwrap();
        assert_eq!(["a", "b", "c"].map(|name| outer.offset(name)), [Some(4), Some(8), None]);
        assert_eq!(["run", "ru", "outer"].map(|name| btf.function(name)), [Some(4), None, None]);
    }

    #[test]
    fn every_truncation_is_an_error() {
        let file = example();
        for length in 0..file.len() {
            assert_eq!(Btf::parse(&file[..length]).err(), Some(Malformed::Truncated));
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn damage_never_invents_a_member(damage: [(prop::sample::Index, u8); 3]) {
            let mut file = example();
            for (index, byte) in damage {
                *index.get_mut(&mut file) = byte;
            }
            if let Ok(btf) = Btf::parse(&file) {
                prop_assert_eq!(btf.structure("outer").and_then(|s| s.offset("missing")), None);
            }
        }
    }
}
