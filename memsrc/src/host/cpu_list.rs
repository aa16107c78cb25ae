//! Sets of CPU or node numbers, spelled `0-3,8`.

use std::{fmt, ops::RangeInclusive, str::FromStr};

/// Eight times what Linux can be built for.
const LIMIT: u32 = 65_536;

#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct CpuList(Vec<RangeInclusive<u32>>);

impl CpuList {
    /// Puts the ranges in order, and joins those that touch.
    fn of_ranges(mut ranges: Vec<RangeInclusive<u32>>) -> Self {
        ranges.sort_unstable_by_key(|range| *range.start());
        ranges.dedup_by(|next, range| {
            let touches = *next.start() <= range.end().saturating_add(1);
            if touches {
                *range = *range.start()..=*range.end().max(next.end());
            }
            touches
        });
        Self(ranges)
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> {
        self.0.iter().cloned().flatten()
    }

    pub fn len(&self) -> usize {
        self.iter().count()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, cpu: u32) -> bool {
        let index = self.0.partition_point(|range| *range.end() < cpu);
        self.0.get(index).is_some_and(|range| range.contains(&cpu))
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
        Self::of_ranges(cpus.into_iter().map(|cpu| cpu..=cpu).collect())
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
            ranges.push(first..=last);
        }
        Ok(Self::of_ranges(ranges))
    }
}

impl TryFrom<String> for CpuList {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<CpuList> for String {
    fn from(cpus: CpuList) -> Self {
        cpus.to_string()
    }
}

impl fmt::Display for CpuList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let runs = self.0.iter().map(|range| match (range.start(), range.end()) {
            (first, last) if first == last => first.to_string(),
            (first, last) => format!("{first}-{last}"),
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
            let list = cpus.into_iter().collect::<CpuList>();
            prop_assert_eq!(list.to_string().parse(), Ok(list));
        }
    }
}
