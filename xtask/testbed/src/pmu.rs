//! The simulated PMU of `../simpmu`: loading a model, and the accesses to feed it.

use std::{fs, io::Write, sync::OnceLock};

use crate::sh;

/// A simulated processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "../simpmu/models.h describes them")]
pub enum Model {
    Amd,
    Nehalem,
    Skylake,
    SapphireRapids,
    /// CPU 0 is a P-core and CPU 1 an E-core.
    Hybrid,
    Power,
    /// A record's `data_src` is the config of the counter that overflows, and its `address` any
    /// `config1`.
    Counters,
    Spe,
}

/// The module, loaded until this is dropped.
pub struct Pmu(());

impl Pmu {
    /// Registers the PMUs of `model`.
    pub fn load(model: Model) -> Self {
        static ADDRESSES: OnceLock<String> = OnceLock::new();
        crate::assert_in_guest();
        let addresses = ADDRESSES.get_or_init(|| {
            sh(r#"grep -E ' T perf_(event_overflow|callchain|log_lost_samples)$' /proc/kallsyms | awk '{ printf "%s=0x%s ", $3, $1 }'"#)
        });
        let model = match model {
            Model::SapphireRapids => "sapphire_rapids".into(),
            _ => format!("{model:?}").to_lowercase(),
        };
        sh(&format!("insmod /simpmu.ko model={model} {addresses}"));
        Self(())
    }
}

impl Drop for Pmu {
    /// The module cannot go while an event is open, so this also proves that none was left.
    fn drop(&mut self) {
        crate::eventually(|| {
            fs::read_to_string("/sys/module/simpmu/refcnt").unwrap().trim() == "0"
        });
        sh("rmmod simpmu");
    }
}

/// One access, as the module reads it.
#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Record {
    /// The word that the driver reports.
    pub data_src: u64,
    /// Of the data, or 0 for none.
    pub address: u64,
    /// Of the instruction, or 0 for wherever the writer is.
    pub ip: u64,
    /// The registers that IBS has for it, which Linux 5.10 passes on in place of the word.
    pub ibs: [u64; 2],
    /// The period at a frequency.
    pub period: u32,
    /// In cycles.
    pub latency: u16,
    /// [`Self::IN_KERNEL`] and the like.
    pub flags: u16,
}

impl Record {
    /// The instruction was the kernel's.
    pub const IN_KERNEL: u16 = 1;
    /// The event counts it, but no handler runs.
    pub const SKIPPED: u16 = 2;
    /// The hardware finds its sample unusable.
    pub const DROPPED: u16 = 8;
}

/// Writes `records` to a new file and returns the workload step that injects them.
pub fn inject(records: &[Record]) -> String {
    let (mut file, path) = tempfile::NamedTempFile::new().unwrap().keep().unwrap();
    file.write_all(bytemuck::cast_slice(records)).unwrap();
    fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o644)).unwrap();
    format!("inject={}", path.display())
}

/// A kind of access with what it means, stated here so that no test relies on memsrc's decoder.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the fields are those of memsrc's JSON")]
pub struct Kind {
    pub word: u64,
    pub op: &'static str,
    pub level: &'static str,
    /// Any of `hitm`, `peer`, `tlb_miss` and `locked`.
    pub flags: &'static [&'static str],
    /// The least latency; the most is twice that.
    pub latency: u16,
    /// How often it occurs, among the others.
    pub weight: u32,
}

impl Kind {
    /// An access of this kind.
    pub fn record(&self) -> Record {
        Record {
            data_src: self.word,
            address: 0,
            ip: 0,
            ibs: self.ibs_registers(),
            period: 1024,
            latency: self.latency,
            flags: 0,
        }
    }

    /// `IbsOpData2` and `IbsOpData3` of Zen 4.
    fn ibs_registers(&self) -> [u64; 2] {
        const L1_MISS: u64 = 1 << 7;
        const L2_MISS: u64 = L1_MISS | 1 << 20;
        let (source, path) = match self.level {
            "l1" => (0, 0),
            "l2" => (0, L1_MISS),
            "lfb" => (0, L2_MISS | 1 << 16),
            "l3" => (1, L2_MISS),
            "peer_cache" => (2, L2_MISS),
            "dram" => (3, L2_MISS),
            "remote_dram" => (0x13, L2_MISS),
            "cxl" => (0x40, L2_MISS),
            _ => (0, L2_MISS),
        };
        let flag = |name, bits| if self.flags.contains(&name) { bits } else { 0 };
        let op = u64::from(self.op == "load") | u64::from(self.op == "store") << 1;
        [
            source | (0x20 - flag("hitm", 0x20)),
            op | path | 1 << 17 | flag("tlb_miss", 0xc) | flag("locked", 1 << 15),
        ]
    }
}

const fn kind(
    word: u64,
    op: &'static str,
    level: &'static str,
    flags: &'static [&'static str],
    latency: u16,
    weight: u32,
) -> Kind {
    Kind { word, op, level, flags, latency, weight }
}

/// A load from DRAM, which every model can report.
pub const DRAM_LOAD: Kind = kind(0x1a_2908_1042, "load", "dram", &[], 250, 10);
/// A store that hit L1, likewise.
pub const L1_STORE: Kind = kind(0x1e_0508_0144, "store", "l1", &[], 5, 15);
/// An operation that IBS tagged, and that touched no memory.
pub const NOT_MEMORY: Kind = kind(0x1e_0508_0021, "none", "unknown", &[], 0, 40);

/// What AMD's driver writes in Linux 6.1 and 6.12.
pub const AMD: &[Kind] = &[
    kind(0x2_2908_0142, "load", "l1", &[], 4, 30),
    kind(0x2_2a08_0142, "load", "l1", &["locked"], 4, 2),
    kind(0x4908_0442, "load", "l2", &[], 14, 12),
    kind(0x5108_8842, "load", "l3", &["tlb_miss"], 50, 8),
    kind(0x6_2980_0842, "load", "l3", &["hitm"], 90, 3),
    kind(0x836_4980_8042, "load", "peer_cache", &["hitm"], 150, 3),
    kind(0x2908_8042, "load", "peer_cache", &[], 150, 2),
    kind(0x18_2908_0242, "load", "lfb", &[], 60, 4),
    DRAM_LOAD,
    kind(0x2908_2042, "load", "remote_dram", &[], 500, 4),
    kind(0x12_2908_0002, "load", "cxl", &[], 900, 2),
    kind(0x2_2908_0144, "store", "l1", &[], 0, 15),
    kind(0x1e_2908_0024, "store", "l1_miss", &[], 0, 5),
];

/// What Intel's driver writes.
pub const INTEL: &[Kind] = &[
    kind(0x102_6810_0142, "load", "l1", &[], 5, 30),
    kind(0x102_6a10_0142, "load", "l1", &["locked"], 20, 2),
    kind(0x118_6810_0242, "load", "lfb", &[], 60, 6),
    kind(0x104_6810_0442, "load", "l2", &[], 14, 12),
    kind(0x106_5010_0842, "load", "l3", &["tlb_miss"], 50, 8),
    kind(0x6880_0842, "load", "l3", &["hitm"], 90, 3),
    kind(0x11a_6820_1042, "load", "dram", &[], 250, 10),
    kind(0x3a_6810_0042, "load", "remote_dram", &[], 500, 4),
    kind(0x36_6a80_0042, "load", "remote_cache", &["hitm", "locked"], 700, 2),
    kind(0x1e_0508_0022, "load", "unknown", &[], 30, 2),
    L1_STORE,
    kind(0x1e_0508_0184, "store", "l1_miss", &[], 40, 5),
];

/// What SPE writes on Neoverse. In place of the word are the event bits, from bit 32 the source,
/// and from bit 40 the operation.
pub const NEOVERSE: &[Kind] = &[
    kind(0x0e_0000_031e, "load", "dram", &[], 250, 10),
    kind(0x00_0000_0016, "load", "l1", &[], 4, 30),
    kind(0x09_0000_001e, "load", "l2", &["peer"], 60, 3),
    kind(0x08_0000_001e, "load", "l2", &[], 14, 12),
    kind(0x0b_0000_013e, "load", "l3", &["tlb_miss"], 50, 8),
    kind(0x0c_0000_031e, "load", "l3", &["peer"], 90, 2),
    kind(0x0d_0000_071e, "load", "remote_dram", &["peer"], 500, 2),
    kind(0x100_0000_0016, "store", "l1", &[], 5, 15),
    kind(0x100_0000_001e, "store", "l1_miss", &[], 20, 5),
];

/// `count` accesses of the `kinds`, with varying latencies and periods. A seed fixes them all.
pub fn mix(kinds: &[Kind], count: usize, seed: u64) -> Vec<(Kind, Record)> {
    let mut random = fastrand::Rng::with_seed(seed);
    let pool: Vec<_> = kinds.iter().flat_map(|kind| (0..kind.weight).map(move |_| *kind)).collect();
    let access = |_| {
        let kind = pool[random.usize(..pool.len())];
        let latency = random.u16(kind.latency..=2 * kind.latency);
        (kind, Record { latency, period: 16 * random.u32(64..100_000), ..kind.record() })
    };
    (0..count).map(access).collect()
}

/// The records alone.
pub fn records(accesses: &[(Kind, Record)]) -> Vec<Record> {
    accesses.iter().map(|(_, record)| *record).collect()
}
