//! What a recording says about its machine and events, in sections or in records.

use std::collections::BTreeMap;

use super::{
    cursor::{Cursor, Parsed},
    events::Events,
};
use crate::{host::Signature, profile::Machine};

pub mod feature {
    pub const HOSTNAME: u64 = 3;
    pub const OSRELEASE: u64 = 4;
    pub const ARCH: u64 = 6;
    pub const CPUDESC: u64 = 8;
    pub const CPUID: u64 = 9;
    pub const EVENT_DESC: u64 = 12;
    pub const NUMA_TOPOLOGY: u64 = 14;
    pub const PMU_MAPPINGS: u64 = 16;
    pub const DIR_FORMAT: u64 = 24;

    /// Those that [`Header::learn`](super::Header::learn) reads.
    pub const USED: [u64; 8] =
        [HOSTNAME, OSRELEASE, ARCH, CPUDESC, CPUID, EVENT_DESC, NUMA_TOPOLOGY, PMU_MAPPINGS];
}

#[derive(Clone, Default)]
pub struct Header {
    pub events: Events,
    pub machine: Machine,
    pub processor: Option<Signature>,
    /// The name of each PMU's type.
    pub pmus: BTreeMap<u32, String>,
}

impl Header {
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
            feature::CPUID => self.processor = text()?.as_deref().and_then(Signature::parse),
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
