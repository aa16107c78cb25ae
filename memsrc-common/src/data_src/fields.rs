//! The bit layout of `data_src`. Shifts on the native word hold for either byte order.

/// One bit field of the word.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    /// The kernel's name for it, less `mem_`.
    pub name: &'static str,
    /// Its lowest bit.
    pub shift: u32,
    /// How many bits it has.
    pub width: u32,
    labels: Labels,
}

#[derive(Clone, Copy, Debug)]
enum Labels {
    /// One label for each bit, lowest first.
    Flags(&'static [&'static str]),
    /// One label for each value, from 0.
    Values(&'static [&'static str]),
}

impl Field {
    const fn new(name: &'static str, shift: u32, width: u32, labels: Labels) -> Self {
        Self { name, shift, width, labels }
    }

    pub(super) const fn mask(self) -> u64 {
        self.of(u64::MAX) << self.shift
    }

    /// This field's bits of `word`, shifted down.
    #[inline(always)]
    pub const fn of(self, word: u64) -> u64 {
        (word >> self.shift) & ((1 << self.width) - 1)
    }

    /// What this field of `word` says: a label for each flag that is set, or for its value.
    pub fn labels(self, word: u64) -> impl Iterator<Item = &'static str> {
        let value = self.of(word);
        let (Labels::Flags(labels) | Labels::Values(labels)) = self.labels;
        (0..)
            .zip(labels)
            .filter(move |&(index, _)| match self.labels {
                Labels::Flags(_) => value >> index & 1 == 1,
                Labels::Values(_) => value == index,
            })
            .map(|(_, &label)| label)
    }
}

/// Every field, lowest bits first.
pub const FIELDS: [Field; 12] =
    [OP, LVL, SNOOP, LOCK, DTLB, LVL_NUM, REMOTE, SNOOPX, BLK, HOPS, REGION, RESERVED];

const NA: &str = "not available";

pub(super) const OP: Field =
    Field::new("op", 0, 5, Labels::Flags(&[NA, "load", "store", "prefetch", "exec"]));
pub(super) mod op {
    pub const LOAD: u64 = 1 << 1;
    pub const STORE: u64 = 1 << 2;
    pub const PREFETCH: u64 = 1 << 3;
    pub const EXEC: u64 = 1 << 4;
}

#[rustfmt::skip]
pub(super) const LVL: Field = Field::new("lvl", 5, 14, Labels::Flags(&[
    NA, "hit", "miss", "L1", "fill buffer", "L2", "L3", "local DRAM",
    "remote DRAM (1 hop)", "remote DRAM (2 hops)", "remote cache (1 hop)", "remote cache (2 hops)",
    "I/O", "uncached",
]));
pub(super) mod lvl {
    pub const HIT: u64 = 1 << 1;
    pub const MISS: u64 = 1 << 2;
    pub const L1: u64 = 1 << 3;
    pub const LFB: u64 = 1 << 4;
    pub const L2: u64 = 1 << 5;
    pub const L3: u64 = 1 << 6;
    pub const LOCAL_RAM: u64 = 1 << 7;
    pub const REMOTE_RAM: u64 = 0b11 << 8;
    pub const NEAR_CACHE: u64 = 1 << 10;
    pub const FAR_CACHE: u64 = 1 << 11;
    pub const IO: u64 = 1 << 12;
    pub const UNCACHED: u64 = 1 << 13;
}

pub(super) const SNOOP: Field =
    Field::new("snoop", 19, 5, Labels::Flags(&[NA, "none", "hit", "miss", "hit modified"]));
pub(super) mod snoop {
    pub const NONE: u64 = 1 << 1;
    pub const HIT: u64 = 1 << 2;
    pub const MISS: u64 = 1 << 3;
    pub const HITM: u64 = 1 << 4;
}

pub(super) const LOCK: Field = Field::new("lock", 24, 2, Labels::Flags(&[NA, "locked"]));
pub(super) mod lock {
    pub const LOCKED: u64 = 1 << 1;
}

#[rustfmt::skip]
pub(super) const DTLB: Field = Field::new("dtlb", 26, 7, Labels::Flags(&[
    NA, "hit", "miss", "L1", "L2", "hardware walker", "fault handler",
]));
pub(super) mod dtlb {
    pub const HIT: u64 = 1 << 1;
    pub const MISS: u64 = 1 << 2;
}

#[rustfmt::skip]
pub(super) const LVL_NUM: Field = Field::new("lvl_num", 33, 4, Labels::Values(&[
    "unset", "L1", "L2", "L3", "L4", "L2 miss buffer", "memory-side cache", "L0",
    "uncached", "CXL", "I/O", "any cache", "fill buffer", "DRAM", "persistent memory", NA,
]));
pub(super) mod lvl_num {
    pub const L1: u64 = 1;
    pub const L2: u64 = 2;
    pub const L3: u64 = 3;
    pub const L4: u64 = 4;
    pub const L2_MISS_BUFFER: u64 = 5;
    pub const MEMORY_SIDE_CACHE: u64 = 6;
    pub const L0: u64 = 7;
    pub const UNCACHED: u64 = 8;
    pub const CXL: u64 = 9;
    pub const IO: u64 = 10;
    pub const ANY_CACHE: u64 = 11;
    pub const LFB: u64 = 12;
    pub const RAM: u64 = 13;
    pub const PMEM: u64 = 14;
}

pub(super) const REMOTE: Field = Field::new("remote", 37, 1, Labels::Flags(&["remote"]));

pub(super) const SNOOPX: Field = Field::new("snoopx", 38, 2, Labels::Flags(&["forward", "peer"]));
pub(super) mod snoopx {
    pub const FWD: u64 = 1 << 0;
    pub const PEER: u64 = 1 << 1;
}

const BLK: Field = Field::new(
    "blk",
    40,
    3,
    Labels::Flags(&[NA, "blocked by an earlier store's data", "blocked by an unknown address"]),
);

#[rustfmt::skip]
pub(super) const HOPS: Field = Field::new("hops", 43, 3, Labels::Values(&[
    "unset", "another core, same node", "another node, same socket", "another socket, same board",
    "another board", "reserved", "reserved", "reserved",
]));
pub(super) mod hops {
    pub const SAME_NODE: u64 = 1;
}

/// Five bits wide, though only sixteen values have a meaning.
#[rustfmt::skip]
pub(super) const REGION: Field = Field::new("region", 46, 5, Labels::Values(&[
    NA, "reserved", "local shared cache", "local private cache", "another agent's I/O",
    "another agent's shared cache", "another agent's private cache", "memory-mapped I/O",
    "memory region 0", "memory region 1", "memory region 2", "memory region 3",
    "memory region 4", "memory region 5", "memory region 6", "memory region 7",
]));
pub(super) mod region {
    pub const MMIO: u64 = 7;
}

const RESERVED: Field = Field::new("reserved", 51, 13, Labels::Flags(&[]));
