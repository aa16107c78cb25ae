//! What a record's data source means, which each designer of cores decides.

use memsrc_common::{Level, Op, Snoop, Tlb, data_src::DataSrc};

use super::Record;
use crate::profile::Reported;

/// Neoverse N1, N2, V1, V2, V3 and V3AE.
const NEOVERSE: [u64; 6] = [0xd0c, 0xd49, 0xd40, 0xd4f, 0xd84, 0xd83];
/// A78C, A715, A720, A720AE, A725, X1, X1C, X3, X4 and X925.
const CORTEX: [u64; 10] = [0xd4b, 0xd4d, 0xd81, 0xd89, 0xd87, 0xd44, 0xd4c, 0xd4e, 0xd82, 0xd85];

const L1_ACCESS: u64 = 1 << 2;
const L1_REFILL: u64 = 1 << 3;
const TLB_ACCESS: u64 = 1 << 4;
const TLB_WALK: u64 = 1 << 5;
const LLC_ACCESS: u64 = 1 << 8;
const LLC_MISS: u64 = 1 << 9;
const REMOTE: u64 = 1 << 10;
const L2_ACCESS: u64 = 1 << 19;
const L2_MISS: u64 = 1 << 20;
const MODIFIED: u64 = 1 << 21;
const SNOOPED: u64 = 1 << 23;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Core {
    Arm,
    AmpereOne,
    HiSilicon,
    /// Only its event bits can be understood.
    #[default]
    Other,
}

impl Core {
    /// From its ID register, as in `0x00000000410fd0c0`.
    pub fn of(midr: &str) -> Self {
        Self::with_id(u64::from_str_radix(midr.trim().trim_start_matches("0x"), 16).unwrap_or(0))
    }

    pub fn with_id(midr: u64) -> Self {
        match (midr >> 24 & 0xff, midr >> 4 & 0xfff) {
            (0x41, part) if NEOVERSE.contains(&part) || CORTEX.contains(&part) => Self::Arm,
            // NVIDIA's Olympus.
            (0x4e, 0x010) => Self::Arm,
            (0xc0, 0xac4) => Self::AmpereOne,
            (0x48, 0xd06) => Self::HiSilicon,
            _ => Self::Other,
        }
    }

    /// Of loads and of stores.
    pub fn reported(self) -> [Reported; 2] {
        let of_stores = Reported { tlb: true, locked: true, ..Reported::default() };
        [
            Reported { peer: self != Self::Other, hitm: self == Self::HiSilicon, ..of_stores },
            of_stores,
        ]
    }

    pub fn data_src(self, record: &Record) -> DataSrc {
        let Some(op) = record.op else { return DataSrc(0) };
        let has = |events: u64| record.events & events == events;
        let source =
            record.source.filter(|_| op == Op::Load).and_then(|source| self.source(source));
        let (level, snoop) = source.unwrap_or_else(|| {
            let levels = [
                (REMOTE, Level::RemoteDram),
                (LLC_MISS, Level::L3Miss),
                (LLC_ACCESS, Level::L3),
                (L2_MISS, Level::L1Miss),
                (L2_ACCESS, Level::L2),
                (L1_REFILL, Level::L1Miss),
                (L1_ACCESS, Level::L1),
            ];
            let level = levels
                .into_iter()
                .find(|&(event, _)| has(event))
                .map_or(Level::Unknown, |(_, level)| level);
            (level, if has(SNOOPED | MODIFIED) { Snoop::Hitm } else { Snoop::Unknown })
        });
        let tlb = if has(TLB_WALK) {
            Tlb::Miss
        } else if has(TLB_ACCESS) {
            Tlb::Hit
        } else {
            Tlb::Unknown
        };
        DataSrc::new(op, level, snoop, tlb, record.atomic)
    }

    fn source(self, number: u16) -> Option<(Level, Snoop)> {
        use Core::{AmpereOne, Arm, HiSilicon};
        use Level::{Dram, Io, L1, L2, L3, RemoteCache, RemoteDram};
        // HiSilicon's caches have two numbers each, the odd one for a modified line.
        let or_hitm = |clean| if number & 1 == 1 { Snoop::Hitm } else { clean };
        Some(match (self, number) {
            (Arm, 0) | (AmpereOne, 8) | (HiSilicon, 18) => (L1, Snoop::None),
            (Arm, 8) | (AmpereOne, 9) => (L2, Snoop::None),
            (Arm, 9) | (AmpereOne, 0) => (L2, Snoop::Peer),
            (Arm, 10 | 12) => (L3, Snoop::Peer),
            (Arm, 11) | (AmpereOne, 3) => (L3, Snoop::Hit),
            // Another chip, which does not say whether one of its caches had the line.
            (Arm, 13) => (RemoteDram, Snoop::Peer),
            (AmpereOne, 5) => (RemoteCache, Snoop::Peer),
            (Arm, 14) | (AmpereOne, 7) | (HiSilicon, 8) => (Dram, Snoop::None),
            (HiSilicon, 0 | 1) => (L2, or_hitm(Snoop::Peer)),
            (HiSilicon, 2 | 3) => (L3, or_hitm(Snoop::Hit)),
            (HiSilicon, 4 | 5) => (L3, or_hitm(Snoop::Peer)),
            (HiSilicon, 6 | 7) => (RemoteCache, or_hitm(Snoop::Peer)),
            (HiSilicon, 9) => (RemoteDram, Snoop::None),
            (HiSilicon, 13) => (Io, Snoop::None),
            (HiSilicon, 16 | 17) => (L2, or_hitm(Snoop::None)),
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use memsrc_common::data_src::Producer;

    use super::*;

    #[test]
    fn one_number_means_something_else_on_each_core() {
        let record = Record {
            op: Some(Op::Load),
            source: Some(9),
            events: L1_ACCESS | L1_REFILL | LLC_ACCESS,
            ..Record::default()
        };
        let meaning = |midr| {
            let word = Core::of(midr).data_src(&record);
            (word.level(Producer::Other), word.snoop())
        };
        assert_eq!(
            [
                "0x00000000413fd0c1",
                "0x00000000c00fac40",
                "0x00000000480fd060",
                "0x00000000480fd010"
            ]
            .map(meaning),
            [
                (Level::L2, Snoop::Peer),
                (Level::L2, Snoop::None),
                (Level::RemoteDram, Snoop::None),
                (Level::L3, Snoop::Unknown)
            ]
        );
    }
}
