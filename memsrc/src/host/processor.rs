//! The processor, from `/proc/cpuinfo`. Sampling is planned from sysfs; this only explains.

use std::{
    fs::File,
    io::{BufRead, BufReader},
};

use memsrc_common::ibs::Quirks;

use super::{Host, entries, field, value};
use crate::spe::Core;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    Intel,
    Amd,
    Other,
}

impl Vendor {
    fn named(id: Option<&str>) -> Self {
        match id {
            Some("GenuineIntel") => Self::Intel,
            Some("AuthenticAMD" | "HygonGenuine") => Self::Amd,
            _ => Self::Other,
        }
    }
}

/// The description of the first CPU.
#[derive(Debug)]
pub struct Processor(String);

impl Host {
    pub fn arm_core(&self, cpu: u32) -> Core {
        let midr = self.value::<String>(format!(
            "sys/devices/system/cpu/cpu{cpu}/regs/identification/midr_el1"
        ));
        midr.as_deref().map(Core::of).unwrap_or_default()
    }

    /// In bytes, of the first CPU's data cache at `level`.
    pub fn cache_size(&self, level: u8) -> Option<usize> {
        entries(&self.path("sys/devices/system/cpu/cpu0/cache")).into_iter().find_map(
            |(_, cache)| {
                let holds_data = value::<String>(&cache.join("type"))? != "Instruction";
                let kib: usize =
                    value::<String>(&cache.join("size"))?.strip_suffix('K')?.parse().ok()?;
                (holds_data && value(&cache.join("level")) == Some(level)).then_some(kib << 10)
            },
        )
    }

    pub fn processor(&self) -> Processor {
        // The kernel is slow to describe hundreds of CPUs, so stop after the first.
        let file = File::open(self.path("proc/cpuinfo")).into_iter();
        let lines = file.flat_map(|file| BufReader::new(file).lines().map_while(Result::ok));
        Processor(lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n"))
    }
}

impl Processor {
    pub fn name(&self) -> Option<&str> {
        field(&self.0, "model name").or_else(|| field(&self.0, "cpu"))
    }

    pub fn vendor(&self) -> Vendor {
        Vendor::named(field(&self.0, "vendor_id"))
    }

    pub fn has_flag(&self, flag: &str) -> bool {
        field(&self.0, "flags").is_some_and(|flags| flags.split(' ').any(|set| set == flag))
    }

    pub fn is_virtual(&self) -> bool {
        self.has_flag("hypervisor")
    }

    pub fn signature(&self) -> Option<Signature> {
        let number = |name| field(&self.0, name)?.parse().ok();
        Some(Signature {
            vendor: self.vendor(),
            family: number("cpu family")?,
            model: number("model")?,
        })
    }
}

/// Which x86 processor it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signature {
    pub vendor: Vendor,
    pub family: u32,
    pub model: u32,
}

impl Signature {
    /// From `GenuineIntel,6,85,4`, as a recording has it.
    pub fn parse(text: &str) -> Option<Self> {
        let mut parts = text.split(',');
        let vendor = Vendor::named(parts.next());
        let mut number = || parts.next()?.parse().ok();
        Some(Self { vendor, family: number()?, model: number()? })
    }

    pub fn ibs_quirks(self) -> Quirks {
        Quirks {
            no_hitm: self.is_zen3().into(),
            erratum_1293: (self.is_zen3() && self.model <= 0xf).into(),
        }
    }

    /// Zen 3, whose IBS does not say in which state another cache held a line.
    pub fn is_zen3(self) -> bool {
        matches!(self, Self { vendor: Vendor::Amd, family: 0x19, model: ..=0xf | 0x20..=0x5f })
    }
}
