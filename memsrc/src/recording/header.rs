//! What a recording says about its machine and events, in sections or in records.

use std::collections::BTreeMap;

use memsrc_common::tables::EXPANDER;

use super::{
    cursor::{Cursor, Parsed},
    events::Events,
};
use crate::{
    host::{CpuList, MemoryBlocks, Signature, expanders_are_cxl},
    profile::Machine,
    spe::Core,
};

pub mod feature {
    pub const BUILD_ID: u64 = 2;
    pub const HOSTNAME: u64 = 3;
    pub const OSRELEASE: u64 = 4;
    pub const ARCH: u64 = 6;
    pub const CPUDESC: u64 = 8;
    pub const CPUID: u64 = 9;
    pub const CMDLINE: u64 = 11;
    pub const EVENT_DESC: u64 = 12;
    pub const NUMA_TOPOLOGY: u64 = 14;
    pub const PMU_MAPPINGS: u64 = 16;
    pub const MEM_TOPOLOGY: u64 = 22;
    pub const DIR_FORMAT: u64 = 24;

    /// Those that [`Header::learn`](super::Header::learn) reads.
    pub const USED: [u64; 11] = [
        BUILD_ID,
        HOSTNAME,
        OSRELEASE,
        ARCH,
        CPUDESC,
        CPUID,
        CMDLINE,
        EVENT_DESC,
        NUMA_TOPOLOGY,
        PMU_MAPPINGS,
        MEM_TOPOLOGY,
    ];
}

#[derive(Clone, Default)]
pub struct Header {
    pub events: Events,
    pub machine: Machine,
    pub processor: Option<Signature>,
    /// That of the first CPU, and from perf 6.13 that of each.
    pub arm_core: Core,
    pub arm_cores: BTreeMap<u32, Core>,
    /// Whether its AUX payloads are from Arm's SPE.
    pub has_spe: bool,
    /// The program after `--` on perf's command line.
    pub command: Option<String>,
    /// The name of each PMU's type.
    pub pmus: BTreeMap<u32, String>,
    pub memory: Option<MemoryBlocks>,
    /// By path. Containers can give one path several, and then there is no telling which is meant.
    build_ids: BTreeMap<String, Option<Vec<u8>>>,
}

impl Header {
    pub fn build_id(&self, path: &str) -> Option<Vec<u8>> {
        self.build_ids.get(path)?.clone()
    }

    /// Each is laid out like a record, of type 0.
    fn learn_build_ids(&mut self, mut bytes: Cursor<'_>) -> Parsed<()> {
        const HAS_LENGTH: u16 = 1 << 15;
        while !bytes.rest.is_empty() {
            let (_, misc, size) = (bytes.u32()?, bytes.u16()?, bytes.u16()?);
            let mut entry = bytes.take(u64::from(size).wrapping_sub(8))?;
            let (_pid, id, length) = (entry.u32()?, entry.take(20)?.rest, entry.take(4)?.rest[0]);
            let id = id.get(..length.into()).filter(|_| misc & HAS_LENGTH != 0).unwrap_or(id);
            self.build_ids
                .entry(entry.text())
                .or_insert_with(|| Some(id.into()))
                .take_if(|known| known != id);
        }
        Ok(())
    }

    fn learn_memory(&mut self, mut bytes: Cursor<'_>) -> Parsed<()> {
        let (_version, block_size, mut bitmaps) = (bytes.u64()?, bytes.u64()?, Vec::new());
        for _ in 0..bytes.u64()? {
            let (node, _, bits) = (bytes.u64()?, bytes.u64()?, bytes.u64()?);
            let cpus = u32::try_from(node).ok().and_then(|node| self.machine.nodes.get(&node));
            let node = node | if cpus.is_some_and(CpuList::is_empty) { EXPANDER } else { 0 };
            bitmaps.push((node, bytes.take_words(bits.div_ceil(64))?));
        }
        let blocks = bitmaps.into_iter().flat_map(|(node, bitmap)| {
            let bits = bitmap.words().flat_map(|word| (0..64).map(move |bit| word >> bit & 1 == 1));
            (0..u32::MAX)
                .zip(bits)
                .filter_map(move |(block, is_set)| is_set.then_some((block, node)))
        });
        self.memory = Some(MemoryBlocks::new(block_size, blocks));
        Ok(())
    }

    /// From the record that describes the AUX payloads.
    pub fn learn_trace(&mut self, mut bytes: Cursor<'_>) -> Parsed<()> {
        const ARM_SPE: u32 = 4;
        const FIRST_VERSION_BYTES: usize = 16;
        self.has_spe = bytes.take(8)?.u32()? == ARM_SPE;
        if self.has_spe && bytes.rest.len() > FIRST_VERSION_BYTES {
            let (words, cpus) = (bytes.word(1)?, bytes.word(3)?);
            bytes.take_words(words)?;
            for _ in 0..cpus {
                let (_magic, cpu, words) = (bytes.u64()?, bytes.u64()?, bytes.u64()?);
                let core = Core::with_id(bytes.take_words(words)?.u64()?);
                self.arm_cores.insert(cpu.try_into().unwrap_or(u32::MAX), core);
            }
        }
        Ok(())
    }

    /// Whether the physical addresses in samples would tell CXL from DRAM.
    pub fn tells_cxl(&self) -> bool {
        self.memory.as_ref().is_some_and(MemoryBlocks::has_expander)
            && expanders_are_cxl(self.machine.cpu.as_deref())
    }

    pub fn learn(&mut self, feature: u64, mut bytes: Cursor<'_>) -> Parsed<()> {
        if bytes.rest.is_empty() {
            return Ok(());
        }
        let mut text = || bytes.string().map(|text| Some(text).filter(|text| !text.is_empty()));
        match feature {
            feature::HOSTNAME => self.machine.host = text()?,
            feature::OSRELEASE => self.machine.kernel = text()?,
            feature::ARCH => self.machine.arch = text()?,
            feature::CPUDESC => self.machine.cpu = text()?,
            feature::CPUID => {
                let id = text()?.unwrap_or_default();
                (self.processor, self.arm_core) = (Signature::parse(&id), Core::of(&id));
            }
            feature::BUILD_ID => self.learn_build_ids(bytes)?,
            feature::MEM_TOPOLOGY => self.learn_memory(bytes)?,
            feature::CMDLINE => {
                let words = (0..bytes.u32()?).map_while(|_| bytes.string().ok());
                self.command = words.skip_while(|word| word != "--").nth(1);
            }
            feature::EVENT_DESC => {
                let (events, attr_size) = (bytes.u32()?, bytes.u32()?);
                for index in 0..events as usize {
                    bytes.take(attr_size.into())?;
                    let (ids, name) = (bytes.u32()?, bytes.string()?);
                    let id = bytes.take_words(ids.into())?.words().next();
                    self.events
                        .name(id.and_then(|id| self.events.with_id(id)).unwrap_or(index), name);
                }
            }
            feature::NUMA_TOPOLOGY => {
                for _ in 0..bytes.u32()? {
                    let node = bytes.u32()?;
                    // Its memory, in all and free.
                    bytes.take_words(2)?;
                    self.machine.nodes.insert(node, bytes.string()?.parse().unwrap_or_default());
                }
            }
            feature::PMU_MAPPINGS => {
                for _ in 0..bytes.u32()? {
                    self.pmus.insert(bytes.u32()?, bytes.string()?);
                }
            }
            _ => {}
        }
        Ok(())
    }
}
