//! Sets of CPU or node numbers, spelled `0-3,8`.

use std::{collections::BTreeSet, fmt, str::FromStr};

/// Eight times what Linux can be built for.
const LIMIT: u32 = 65_536;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CpuList(BTreeSet<u32>);

impl CpuList {
    pub fn iter(&self) -> impl Iterator<Item = u32> {
        self.0.iter().copied()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, cpu: u32) -> bool {
        self.0.contains(&cpu)
    }

    pub fn filter(&self, keep: impl Fn(u32) -> bool) -> Self {
        self.iter().filter(|&cpu| keep(cpu)).collect()
    }

    /// "CPU 3" or "CPUs 0-3".
    pub fn phrase(&self) -> String {
        format!("CPU{} {self}", if self.len() == 1 { "" } else { "s" })
    }
}

impl FromIterator<u32> for CpuList {
    fn from_iter<I: IntoIterator<Item = u32>>(cpus: I) -> Self {
        Self(cpus.into_iter().collect())
    }
}

impl FromStr for CpuList {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut ranges = Vec::new();
        for part in text.split(',').map(str::trim).filter(|part| !part.is_empty()) {
            let number = |text: &str| match text.trim().parse() {
                Ok(cpu @ ..LIMIT) => Ok(cpu),
                _ => Err(format!("`{part}` is not a CPU below {LIMIT} or a range such as 0-3")),
            };
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let (first, last) = (number(first)?, number(last)?);
            if first > last {
                return Err(format!("`{part}` runs backwards; write {last}-{first}"));
            }
            ranges.push((first, last));
        }
        // Overlaps are walked once, so a long list of wide ranges stays quick.
        ranges.sort_unstable();
        let mut cpus = BTreeSet::new();
        for (first, last) in ranges {
            cpus.extend(first.max(cpus.last().copied().unwrap_or(0))..=last);
        }
        Ok(Self(cpus))
    }
}

impl fmt::Display for CpuList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cpus: Vec<_> = self.iter().collect();
        let runs = cpus.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        f.write_str(&runs.collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn reads_lists_as_people_type_them() {
        assert_eq!(" 8, 0 - 3,2,\r\n".parse::<CpuList>().unwrap().to_string(), "0-3,8");
        for wrong in ["3-1", "x", "-1", "0-4294967295", "1 2"] {
            assert!(wrong.parse::<CpuList>().is_err(), "{wrong}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn reads_what_it_writes(cpus in prop::collection::btree_set(0..70_u32, 0..50)) {
            let list = CpuList(cpus);
            prop_assert_eq!(list.to_string().parse(), Ok(list));
        }
    }
}
