//! The decoder of `data_src`, the word in which the kernel describes one memory access.

mod fields;

use fields::{
    DTLB, HOPS, LOCK, LVL, LVL_NUM, OP, REGION, REMOTE, SNOOP, SNOOPX, dtlb, hops, lock, lvl,
    lvl_num, op, region, snoop, snoopx,
};
pub use fields::{FIELDS, Field};

use crate::{Level, Op, Snoop, Tlb};

/// A `data_src` word. Zero and both values of `PERF_MEM_NA` decode to nothing known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DataSrc(pub u64);

/// Who wrote a word. Two encodings mean something else when they come from IBS.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Producer {
    /// AMD's instruction-based sampling.
    Ibs,
    /// Anything else, or not known.
    Other,
}

/// A store, level "not available" and nothing else: how Haswell's first driver wrote an L1 miss.
const HASWELL_STORE_MISS: u64 = 0x24;

/// The bits that can make the level another than the one that a word names. Most words have none.
const QUALIFIERS: u64 =
    (lvl::MISS | lvl::REMOTE_RAM) << LVL.shift | REMOTE.mask() | HOPS.mask() | REGION.mask();

impl DataSrc {
    /// A word that decodes to these, for hardware whose driver writes none.
    pub const fn new(kind: Op, level: Level, answer: Snoop, tlb: Tlb, locked: bool) -> Self {
        let (number, flags, remote) = match level {
            Level::L1 => (lvl_num::L1, lvl::HIT, 0),
            Level::Lfb => (lvl_num::LFB, lvl::HIT, 0),
            Level::L2 => (lvl_num::L2, lvl::HIT, 0),
            Level::L3 => (lvl_num::L3, lvl::HIT, 0),
            Level::L4 => (lvl_num::L4, lvl::HIT, 0),
            Level::PeerCache | Level::RemoteCache => (lvl_num::ANY_CACHE, lvl::HIT, 1),
            Level::Dram => (lvl_num::RAM, lvl::HIT, 0),
            Level::RemoteDram => (lvl_num::RAM, lvl::HIT, 1),
            Level::Pmem => (lvl_num::PMEM, lvl::HIT, 0),
            Level::Cxl => (lvl_num::CXL, lvl::HIT, 0),
            Level::Io => (lvl_num::IO, lvl::HIT, 0),
            Level::Uncached => (lvl_num::UNCACHED, lvl::HIT, 0),
            Level::L1Miss => (lvl_num::L1, lvl::MISS, 0),
            Level::L3Miss => (lvl_num::L3, lvl::MISS, 0),
            Level::Unknown => (0, 0, 0),
        };
        let hops = if matches!(level, Level::PeerCache) { hops::SAME_NODE } else { 0 };
        let kind = match kind {
            Op::Load => op::LOAD,
            Op::Store => op::STORE,
            Op::Prefetch => op::PREFETCH,
            Op::Exec => op::EXEC,
            Op::Fault | Op::Event => 0,
        };
        let answer = match answer {
            Snoop::Hitm => snoop::HITM << SNOOP.shift,
            Snoop::Peer => snoopx::PEER << SNOOPX.shift,
            Snoop::Fwd => snoopx::FWD << SNOOPX.shift,
            Snoop::Hit => snoop::HIT << SNOOP.shift,
            Snoop::Miss => snoop::MISS << SNOOP.shift,
            Snoop::None => snoop::NONE << SNOOP.shift,
            Snoop::Unknown => 0,
        };
        let tlb = match tlb {
            Tlb::Hit => dtlb::HIT,
            Tlb::Miss => dtlb::MISS,
            Tlb::Unknown => 0,
        };
        let place = number << LVL_NUM.shift
            | flags << LVL.shift
            | remote << REMOTE.shift
            | hops << HOPS.shift;
        let locked = if locked { lock::LOCKED } else { 0 };
        Self(kind << OP.shift | place | answer | tlb << DTLB.shift | locked << LOCK.shift)
    }

    /// The kind of access, or `None` for an operation that did not touch memory.
    #[inline(always)]
    pub const fn op(self) -> Option<Op> {
        // Flags, not values: POWER sets "not available" and "load" together.
        let flags = OP.of(self.0);
        if flags & op::LOAD != 0 {
            Some(Op::Load)
        } else if flags & op::STORE != 0 {
            Some(Op::Store)
        } else if flags & op::PREFETCH != 0 {
            Some(Op::Prefetch)
        } else if flags & op::EXEC != 0 {
            Some(Op::Exec)
        } else {
            None
        }
    }

    /// What served the access, from both level encodings, the distance and the region.
    #[inline(always)]
    pub const fn level(self, producer: Producer) -> Level {
        let named = match self.numbered_level() {
            Some(level) => level,
            None => self.flagged_level(producer),
        };
        if self.0 & QUALIFIERS == 0 {
            return named;
        }
        // Panther Cove numbers memory-mapped I/O as RAM.
        if REGION.of(self.0) == region::MMIO {
            return Level::Io;
        }
        let flags = LVL.of(self.0);
        // HIT is never required: AMD's CXL and PMEM words lack it.
        if flags & (lvl::HIT | lvl::MISS) == lvl::MISS {
            return match named {
                Level::L1 | Level::Lfb | Level::L2 => Level::L1Miss,
                Level::L3 | Level::L4 | Level::PeerCache | Level::RemoteCache => Level::L3Miss,
                _ => Level::Unknown,
            };
        }
        self.at_a_distance(named)
    }

    /// The level that `lvl_num` names, where it is set.
    #[inline(always)]
    const fn numbered_level(self) -> Option<Level> {
        Some(match LVL_NUM.of(self.0) {
            lvl_num::L0 | lvl_num::L1 => Level::L1,
            lvl_num::LFB | lvl_num::L2_MISS_BUFFER => Level::Lfb,
            lvl_num::L2 => Level::L2,
            lvl_num::L4 | lvl_num::MEMORY_SIDE_CACHE => Level::L4,
            lvl_num::ANY_CACHE if self.flags_only_a_remote_cache() => Level::RemoteCache,
            lvl_num::L3 | lvl_num::ANY_CACHE => Level::L3,
            lvl_num::RAM => Level::Dram,
            lvl_num::PMEM => Level::Pmem,
            lvl_num::CXL => Level::Cxl,
            lvl_num::IO => Level::Io,
            lvl_num::UNCACHED => Level::Uncached,
            _ => return None,
        })
    }

    /// Zen 1 to 3 flag L3 and a remote cache together for "L3 or a cache nearby".
    #[inline(always)]
    const fn flags_only_a_remote_cache(self) -> bool {
        let flags = LVL.of(self.0);
        flags & (lvl::NEAR_CACHE | lvl::FAR_CACHE) != 0 && flags & lvl::L3 == 0
    }

    /// The level that the older `lvl` flags name, nearest first.
    #[inline(always)]
    const fn flagged_level(self, producer: Producer) -> Level {
        let flags = LVL.of(self.0);
        let from_ibs = matches!(producer, Producer::Ibs);
        if flags & lvl::L1 != 0 {
            Level::L1
        } else if flags & lvl::LFB != 0 {
            Level::Lfb
        } else if flags & lvl::L2 != 0 {
            Level::L2
        } else if flags & lvl::L3 != 0 {
            Level::L3
        } else if flags & (lvl::LOCAL_RAM | lvl::REMOTE_RAM) != 0 {
            Level::Dram
        } else if flags & lvl::NEAR_CACHE != 0 && from_ibs {
            Level::PeerCache
        } else if flags & (lvl::NEAR_CACHE | lvl::FAR_CACHE) != 0 {
            Level::RemoteCache
        } else if flags & lvl::IO != 0 {
            Level::Io
        } else if flags & lvl::UNCACHED != 0 {
            Level::Uncached
        } else if self.0 == HASWELL_STORE_MISS
            // IBS always reports an L1 hit, so it leaves the level out only after a miss.
            || from_ibs && OP.of(self.0) & (op::LOAD | op::STORE) != 0
        {
            Level::L1Miss
        } else {
            Level::Unknown
        }
    }

    /// Moves a level to the place that the remote flags and the hops give it.
    #[inline(always)]
    const fn at_a_distance(self, named: Level) -> Level {
        let remote = REMOTE.of(self.0) != 0;
        let other_node = match HOPS.of(self.0) {
            0 => remote,
            hops::SAME_NODE => false,
            _ => true,
        };
        match named {
            Level::Pmem | Level::Cxl | Level::Io | Level::Uncached => named,
            // One of Sandy Bridge's remote DRAM words is numbered L3.
            _ if LVL.of(self.0) & lvl::REMOTE_RAM != 0 => Level::RemoteDram,
            Level::Dram if other_node => Level::RemoteDram,
            Level::Dram | Level::L1Miss | Level::Unknown => named,
            _ if other_node => Level::RemoteCache,
            _ if remote => Level::PeerCache,
            Level::RemoteCache if HOPS.of(self.0) == hops::SAME_NODE => Level::PeerCache,
            _ => named,
        }
    }

    /// The most telling answer of the other caches.
    #[inline(always)]
    pub const fn snoop(self) -> Snoop {
        let (flags, extended) = (SNOOP.of(self.0), SNOOPX.of(self.0));
        if flags & snoop::HITM != 0 {
            Snoop::Hitm
        } else if extended & snoopx::PEER != 0 {
            Snoop::Peer
        } else if extended & snoopx::FWD != 0 {
            Snoop::Fwd
        } else if flags & snoop::HIT != 0 {
            Snoop::Hit
        } else if flags & snoop::MISS != 0 {
            Snoop::Miss
        } else if flags & snoop::NONE != 0 {
            Snoop::None
        } else {
            Snoop::Unknown
        }
    }

    /// Whether any TLB held the translation.
    #[inline(always)]
    pub const fn tlb(self) -> Tlb {
        let flags = DTLB.of(self.0);
        if flags & dtlb::MISS != 0 {
            Tlb::Miss
        } else if flags & dtlb::HIT != 0 {
            Tlb::Hit
        } else {
            Tlb::Unknown
        }
    }

    /// Whether the access is reported as part of an atomic instruction.
    #[inline(always)]
    pub const fn locked(self) -> bool {
        LOCK.of(self.0) & lock::LOCKED != 0
    }
}
