//! Decodes the registers of AMD's IBS, for kernels that pass them on and fill no `data_src`.

use bytemuck::{Pod, Zeroable};

use crate::{
    Level, Op,
    config::Switch,
    sample::{Sample, Sharing},
};

/// How one generation of processors differs from the others.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Quirks {
    /// Zen 3 does not say in which state another cache held a line.
    pub no_hitm: Switch,
    /// Erratum 1293: after a software prefetch, or a miss that joined another, the source and the
    /// L2 bit are garbage.
    pub erratum_1293: Switch,
}

/// The start of a raw sample.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C, packed(4))]
pub struct Registers {
    /// The processor's IBS features.
    pub capabilities: u32,
    /// The control register, the instruction's address and its timing.
    pub unused: [u64; 3],
    /// Where a load's data came from.
    pub data2: u64,
    /// What the operation did.
    pub data3: u64,
    /// The data's virtual address.
    pub linear_address: u64,
}

const ZEN4: u32 = 1 << 11;

const OTHER_NODE: u64 = 1 << 4;
const WAS_CLEAN: u64 = 1 << 5;

const LOAD: u64 = 1;
const STORE: u64 = 1 << 1;
const BOTH_TLBS_MISSED: u64 = 0b11 << 2;
const L1_MISS: u64 = 1 << 7;
const UNCACHED: u64 = 1 << 14;
const LOCKED: u64 = 1 << 15;
const JOINED_A_MISS: u64 = 1 << 16;
const HAS_ADDRESS: u64 = 1 << 17;
const L2_MISS: u64 = 1 << 20;
const SOFTWARE_PREFETCH: u64 = 1 << 21;

impl Registers {
    /// The data's virtual address, or 0.
    #[inline(always)]
    pub const fn address(&self) -> u64 {
        if self.data3 & HAS_ADDRESS == 0 { 0 } else { self.linear_address }
    }

    /// `None` for an operation that did not touch memory.
    #[inline(always)]
    pub const fn decode(&self, quirks: Quirks, period: u64) -> Option<Sample> {
        let data3 = self.data3;
        let op = match data3 & (LOAD | STORE) {
            0 => return None,
            STORE => Op::Store,
            _ => Op::Load,
        };
        let is_load = matches!(op, Op::Load);
        let garbled = quirks.erratum_1293.on() && data3 & (SOFTWARE_PREFETCH | JOINED_A_MISS) != 0;
        let data2 = if garbled { 0 } else { self.data2 };
        let (served_by, is_cache) = source(data2, self.capabilities & ZEN4 != 0);
        let missed = data3 & L1_MISS != 0;
        let level = match served_by {
            _ if data3 & UNCACHED != 0 && !matches!(served_by, Some(Level::Io)) => Level::Uncached,
            _ if !missed => Level::L1,
            _ if data3 & L2_MISS == 0 && !garbled => Level::L2,
            Some(level) if is_load => level,
            _ if data3 & JOINED_A_MISS != 0 => Level::Lfb,
            _ => Level::L1Miss,
        };
        let from_afar = is_load && !matches!(level, Level::L1 | Level::L2);
        let hitm = from_afar && is_cache && data2 & WAS_CLEAN == 0 && !quirks.no_hitm.on();
        Some(Sample {
            op,
            level,
            sharing: if hitm { Sharing::Hitm } else { Sharing::Neither },
            tlb_miss: data3 & (HAS_ADDRESS | BOTH_TLBS_MISSED) == HAS_ADDRESS | BOTH_TLBS_MISSED,
            locked: data3 & LOCKED != 0,
            period,
            latency: if is_load && missed { (data3 >> 32 & 0xffff) as u32 } else { 0 },
        })
    }
}

/// The level that `data2` names, and whether that is a cache whose state it gives.
#[inline(always)]
const fn source(data2: u64, zen4: bool) -> (Option<Level>, bool) {
    let number = data2 & 0b111 | if zen4 { data2 >> 3 & 0b1_1000 } else { 0 };
    let (level, has_state) = match (number, zen4) {
        (1, true) | (2, false) => (Level::L3, true),
        (2, true) => (Level::PeerCache, true),
        (3, _) if data2 & OTHER_NODE != 0 => (Level::RemoteDram, false),
        (3, _) => (Level::Dram, false),
        (4, false) | (5, true) => (Level::RemoteCache, zen4),
        (6, true) => (Level::Pmem, false),
        (7, _) => (Level::Io, false),
        (8, true) => (Level::Cxl, false),
        _ => return (None, false),
    };
    (Some(level), has_state)
}
