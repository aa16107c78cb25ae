//! The processor, from `/proc/cpuinfo`. Sampling is planned from sysfs; this only explains.

use std::{
    fs::File,
    io::{BufRead, BufReader},
};

use super::{Host, field};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    Intel,
    Amd,
    Other,
}

/// The description of the first CPU.
#[derive(Debug)]
pub struct Processor(String);

impl Host {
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
        match field(&self.0, "vendor_id") {
            Some("GenuineIntel") => Vendor::Intel,
            Some("AuthenticAMD" | "HygonGenuine") => Vendor::Amd,
            _ => Vendor::Other,
        }
    }

    pub fn has_flag(&self, flag: &str) -> bool {
        field(&self.0, "flags").is_some_and(|flags| flags.split(' ').any(|set| set == flag))
    }

    pub fn is_virtual(&self) -> bool {
        self.has_flag("hypervisor")
    }

    /// Zen 3, whose IBS does not say in which state another cache held a line.
    pub fn is_zen3(&self) -> bool {
        let number = |name| field(&self.0, name)?.parse::<u32>().ok();
        self.vendor() == Vendor::Amd
            && number("cpu family") == Some(0x19)
            && matches!(number("model"), Some(..=0xf | 0x20..=0x5f))
    }
}
