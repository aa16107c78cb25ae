//! A PMU as sysfs describes it, and the encoding of `term=value` lists into its config words.

use std::{path::PathBuf, str::FromStr};

use crate::{
    error::{Error, Kind, Result},
    host::{self, CpuList, Host},
};

/// `config` to `config3` of `perf_event_attr`.
pub type ConfigWords = [u64; 4];
const WORDS: [&str; 4] = ["config", "config1", "config2", "config3"];

#[derive(Debug)]
pub struct Pmu {
    pub name: String,
    folder: PathBuf,
}

impl Pmu {
    /// Every PMU. Nothing is cached: type numbers change between boots, and CPUs with hotplug.
    pub fn all(host: &Host) -> Vec<Self> {
        let entries = host::entries(&host.path("sys/bus/event_source/devices"));
        entries.into_iter().map(|(name, folder)| Self { name, folder }).collect()
    }

    fn value<T: FromStr>(&self, file: &str) -> Option<T> {
        host::value(&self.folder.join(file))
    }

    fn unusable(&self, file: &str, why: &str) -> Error {
        Kind::Unsupported.because(format!("sysfs entry {}/{file} {why}", self.name))
    }

    /// The `type` of its events.
    pub fn number(&self) -> Result<u32> {
        self.value("type").ok_or_else(|| self.unusable("type", "holds no number"))
    }

    /// The CPUs that it exists on, unless that is all of them.
    pub fn cpus(&self) -> Option<CpuList> {
        self.value("cpus")
            .or_else(|| self.value("cpumask").filter(|_| self.name.starts_with("arm_spe")))
    }

    /// That of the cores, or of the big ones.
    pub fn core(host: &Host) -> Option<Self> {
        let is_core = |pmu: &Self| {
            matches!(pmu.name.as_str(), "cpu" | "cpu_core") || pmu.name.starts_with("armv")
        };
        Self::all(host).into_iter().find(is_core)
    }

    pub fn capability(&self, name: &str) -> Option<u64> {
        self.value(&format!("caps/{name}"))
    }

    /// The value of one term in `config`.
    pub fn get(&self, config: &ConfigWords, term: &str) -> Option<u64> {
        let Format { word, mask } = self.value(&format!("format/{term}"))?;
        (config[word] & mask).checked_shr(mask.trailing_zeros())
    }

    pub fn max_precise(&self) -> Option<u8> {
        self.value("caps/max_precise")
    }

    pub fn has_event(&self, name: &str) -> bool {
        self.folder.join("events").join(name).exists()
    }

    pub fn has_term(&self, name: &str) -> bool {
        self.folder.join("format").join(name).exists()
    }

    /// The config of a named event.
    pub fn event(&self, name: &str) -> Result<ConfigWords> {
        let file = format!("events/{name}");
        let garbage = || self.unusable(&file, "is not a list of terms");
        let terms: String = self.value(&file).ok_or_else(garbage)?;
        let mut config = ConfigWords::default();
        terms
            .split(',')
            .try_for_each(|term| self.apply(&mut config, term))
            .map_err(|_| garbage())?;
        Ok(config)
    }

    /// The config of `term=value,…`. A term replaces what an event's name before it has set.
    pub fn encode(&self, terms: &str) -> Result<ConfigWords> {
        let mut config = ConfigWords::default();
        for term in terms.split(',').filter(|term| !term.is_empty()) {
            if self.has_event(term) {
                config = self.event(term)?;
            } else {
                self.apply(&mut config, term)?;
            }
        }
        Ok(config)
    }

    fn apply(&self, config: &mut ConfigWords, term: &str) -> Result<()> {
        let (term, digits) = term.split_once('=').unwrap_or((term, "1"));
        let value = digits
            .strip_prefix("0x")
            .map_or_else(|| digits.parse(), |hex| u64::from_str_radix(hex, 16));
        let value = value.map_err(|_| Kind::Usage.because(format!("`{digits}` is no number")))?;
        match WORDS.iter().position(|word| *word == term) {
            Some(word) => config[word] = value,
            None if !self.has_term(term) => {
                return Err(
                    Kind::Unsupported.because(format!("{} has no term `{term}`", self.name))
                );
            }
            None => self.set(config, term, value)?,
        }
        Ok(())
    }

    /// Sets one term, replacing any value that it had.
    pub fn set(&self, config: &mut ConfigWords, term: &str, value: u64) -> Result<()> {
        let file = format!("format/{term}");
        let format: Format =
            self.value(&file).ok_or_else(|| self.unusable(&file, "names no bits"))?;
        let bits = format.spread(value);
        let bits =
            bits.ok_or_else(|| self.unusable(&file, &format!("is too narrow for {value}")))?;
        config[format.word] = config[format.word] & !format.mask | bits;
        Ok(())
    }
}

/// Where a term's bits go, spelled `config1:0-15` or `config:8-15,40-47`.
#[derive(Debug)]
struct Format {
    word: usize,
    mask: u64,
}

impl FromStr for Format {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (word, bits) = text.split_once(':').ok_or(())?;
        let word = WORDS.iter().position(|name| *name == word).ok_or(())?;
        // Bits are spelled like CPUs.
        let bits: CpuList = bits.parse().map_err(drop)?;
        let mask = bits.iter().map(|bit| 1_u64.checked_shl(bit)).sum::<Option<u64>>().ok_or(())?;
        Ok(Self { word, mask })
    }
}

impl Format {
    /// Deals the bits of `value` out to the mask, lowest first, if they fit.
    fn spread(&self, mut value: u64) -> Option<u64> {
        let mut bits = 0;
        for bit in (0..u64::BITS).filter(|bit| self.mask >> bit & 1 == 1) {
            bits |= (value & 1) << bit;
            value >>= 1;
        }
        (value == 0).then_some(bits)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_term_may_be_split() {
        let umask: Format = "config:8-15,40-47".parse().unwrap();
        assert_eq!(umask.spread(0x1234), Some(0x1200_0000_3400));
        assert_eq!(umask.spread(0x1_0000), None);
        assert_eq!("config2:0-63".parse::<Format>().unwrap().spread(u64::MAX), Some(u64::MAX));
    }

    #[test]
    fn garbage_is_no_format() {
        for text in ["", "config", "config9:0", "config:64", "config:7-0", "config:x"] {
            assert!(text.parse::<Format>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_value_keeps_its_bits_and_stays_in_its_mask(mask: u64, value: u16) {
            let value = u64::from(value);
            let bits = Format { word: 0, mask: mask | 0xffff << 48 }.spread(value).unwrap();
            prop_assert_eq!(bits & !(mask | 0xffff << 48), 0);
            prop_assert_eq!(bits.count_ones(), value.count_ones());
        }
    }
}
