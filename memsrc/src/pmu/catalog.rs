//! The counters that memsrc knows by name. Unlike memory events, sysfs does not list them.

use memsrc_common::Level;
use perf_event_open_sys::bindings as sys;

use crate::host::{Signature, Vendor};

#[derive(Clone, Copy, Debug)]
pub struct Known {
    pub name: &'static str,
    pub meaning: &'static str,
    /// One of the kernel's generic types, or `None` for the core's own PMU.
    pub generic: Option<u32>,
    pub config: u64,
    /// What served the loads that it counts, if it is one of the per-level counters.
    pub level: Option<Level>,
}

const fn counter(name: &'static str, event: u64, umask: u64, meaning: &'static str) -> Known {
    Known { name, meaning, generic: None, config: umask << 8 | event, level: None }
}

const fn served(name: &'static str, event: u64, umask: u64, level: Level) -> Known {
    Known { level: Some(level), ..counter(name, event, umask, level.meaning()) }
}

/// The kernel maps these to whatever each processor has, so they are given no level.
pub const GENERIC: [Known; 4] = {
    const fn generic(name: &'static str, kind: u32, config: u64, meaning: &'static str) -> Known {
        Known { name, meaning, generic: Some(kind), config, level: None }
    }
    const READ_MISSES: u64 = 1 << 16;
    [
        generic(
            "cache-misses",
            sys::PERF_TYPE_HARDWARE,
            3,
            "misses of some cache, as the kernel picks it",
        ),
        generic("cache-references", sys::PERF_TYPE_HARDWARE, 2, "accesses to that cache"),
        generic(
            "L1-dcache-load-misses",
            sys::PERF_TYPE_HW_CACHE,
            READ_MISSES,
            "what the kernel takes for L1 misses",
        ),
        generic(
            "LLC-load-misses",
            sys::PERF_TYPE_HW_CACHE,
            READ_MISSES | 2,
            "what the kernel takes for last-level misses",
        ),
    ]
};

/// A miss address buffer is also taken for other reasons, so these do not count cache misses.
const MAB_ALLOCATIONS: [Known; 3] = [
    counter("ls_mab_alloc.loads", 0x41, 0x01, "MAB allocations for loads"),
    counter("ls_mab_alloc.stores", 0x41, 0x02, "MAB allocations for stores"),
    counter("ls_mab_alloc.dc_prefetcher", 0x41, 0x08, "MAB allocations for the prefetcher"),
];

const ZEN2_FILLS: [Known; 5] = [
    served("ls_refills_from_sys.ls_mabresp_lcl_l2", 0x43, 0x01, Level::L2),
    served("ls_refills_from_sys.ls_mabresp_lcl_cache", 0x43, 0x02, Level::L3),
    served("ls_refills_from_sys.ls_mabresp_lcl_dram", 0x43, 0x08, Level::Dram),
    served("ls_refills_from_sys.ls_mabresp_rmt_dram", 0x43, 0x40, Level::RemoteDram),
    served("ls_refills_from_sys.ls_mabresp_rmt_cache", 0x43, 0x10, Level::RemoteCache),
];

/// Under the names of Zen 4. Zen 3 lacks the last.
const DEMAND_FILLS: [Known; 7] = [
    served("ls_dmnd_fills_from_sys.local_l2", 0x43, 0x01, Level::L2),
    served("ls_dmnd_fills_from_sys.local_ccx", 0x43, 0x02, Level::L3),
    served("ls_dmnd_fills_from_sys.dram_io_near", 0x43, 0x08, Level::Dram),
    served("ls_dmnd_fills_from_sys.near_cache", 0x43, 0x04, Level::PeerCache),
    served("ls_dmnd_fills_from_sys.dram_io_far", 0x43, 0x40, Level::RemoteDram),
    served("ls_dmnd_fills_from_sys.far_cache", 0x43, 0x10, Level::RemoteCache),
    served("ls_dmnd_fills_from_sys.alternate_memories", 0x43, 0x80, Level::Cxl),
];

const RETIRED_LOADS: [Known; 5] = [
    counter("mem_load_retired.l1_hit", 0xd1, 0x01, Level::L1.meaning()),
    served("mem_load_retired.fb_hit", 0xd1, 0x40, Level::Lfb),
    served("mem_load_retired.l2_hit", 0xd1, 0x02, Level::L2),
    served("mem_load_retired.l3_hit", 0xd1, 0x04, Level::L3),
    served("mem_load_retired.l3_miss", 0xd1, 0x20, Level::L3Miss),
];

/// What a server's L3 misses divide into. The masks of another node's DRAM and caches
/// moved with Skylake.
const fn l3_misses(remote: u64, caches: u64) -> [Known; 3] {
    [
        served("mem_load_l3_miss_retired.local_dram", 0xd3, 0x01, Level::Dram),
        served("mem_load_l3_miss_retired.remote_dram", 0xd3, remote, Level::RemoteDram),
        served("mem_load_l3_miss_retired.remote_cache", 0xd3, caches, Level::RemoteCache),
    ]
}

/// From Cascade Lake to Emerald Rapids, those leave out persistent memory.
const PMEM_LOADS: [Known; 2] = [
    served("mem_load_retired.local_pmm", 0xd1, 0x80, Level::Pmem),
    served("mem_load_l3_miss_retired.remote_pmm", 0xd3, 0x10, Level::Pmem),
];

/// Intel's models from Haswell to Meteor Lake that have one node.
const OTHER_BIG_CORES: [u32; 24] = [
    0x3c, 0x45, 0x46, 0x47, 0x3d, 0x56, 0x4e, 0x5e, 0x8e, 0x9e, 0xa5, 0xa6, 0xa7, 0x7d, 0x7e, 0x8c,
    0x8d, 0x97, 0x9a, 0xb7, 0xba, 0xbf, 0xaa, 0xac,
];

/// Those of this processor's own PMU, or of its big cores.
pub fn of(processor: Option<Signature>) -> Vec<Known> {
    let Some(processor @ Signature { vendor, family, model }) = processor else {
        return Vec::new();
    };
    match (vendor, family, model) {
        (Vendor::Amd, 0x17, ..0x30) | (Vendor::Amd, 0x18, _) => MAB_ALLOCATIONS.into(),
        (Vendor::Amd, 0x17, _) => [&ZEN2_FILLS[..], &MAB_ALLOCATIONS].concat(),
        _ if processor.is_zen3() => DEMAND_FILLS[..6].into(),
        (Vendor::Amd, 0x19 | 0x1a, _) => DEMAND_FILLS.into(),
        // Haswell's and Broadwell's servers, then those from Skylake to Granite Rapids.
        (Vendor::Intel, 6, 0x3f | 0x4f) => [&RETIRED_LOADS[..], &l3_misses(0x04, 0x30)].concat(),
        (Vendor::Intel, 6, 0x55 | 0x6a | 0x6c | 0x8f | 0xcf) => {
            [&RETIRED_LOADS[..], &l3_misses(0x02, 0x0c), &PMEM_LOADS].concat()
        }
        (Vendor::Intel, 6, 0xad | 0xae) => [&RETIRED_LOADS[..], &l3_misses(0x02, 0x0c)].concat(),
        (Vendor::Intel, 6, _) if OTHER_BIG_CORES.contains(&model) => RETIRED_LOADS.into(),
        _ => Vec::new(),
    }
}
