//! How often cgroups ran into their CPU limit. A throttled pod is slow whatever its neighbours do.

use std::{fs, path::Path};

use rustc_hash::FxHashMap;

use super::mounts::Mount;

/// Scheduler periods in which a cgroup wanted to run, and those in which it was stopped.
#[derive(Clone, Copy, Default)]
struct Periods {
    all: u64,
    throttled: u64,
}

impl Periods {
    fn share_since(self, earlier: Self) -> f64 {
        self.throttled.saturating_sub(earlier.throttled) as f64
            / self.all.saturating_sub(earlier.all).max(1) as f64
    }
}

#[derive(Clone, Copy)]
struct Readings {
    first: Periods,
    previous: Option<Periods>,
    latest: Periods,
}

/// Reads `cpu.stat` for the cgroups that are asked about, once between two ticks.
pub struct Throttling {
    tree: Mount,
    /// `None` where the CPU controller is off.
    current: FxHashMap<String, Option<Readings>>,
    before: FxHashMap<String, Option<Readings>>,
}

impl Throttling {
    pub(super) fn new(tree: Mount) -> Self {
        Self { tree, current: FxHashMap::default(), before: FxHashMap::default() }
    }

    pub fn tick(&mut self) {
        self.before = std::mem::take(&mut self.current);
    }

    /// The share of periods in which the cgroup or one above it was throttled: since the last
    /// tick, or with `whole_run` since it has been asked about.
    pub fn share(&mut self, cgroup: &str, whole_run: bool) -> Option<f64> {
        let above = Path::new(cgroup).ancestors().filter_map(Path::to_str);
        let shares = above.filter_map(|cgroup| {
            let readings = self.readings(cgroup)?;
            let previous = readings.previous?;
            Some(readings.latest.share_since(if whole_run { readings.first } else { previous }))
        });
        shares.reduce(f64::max)
    }

    fn readings(&mut self, cgroup: &str) -> Option<Readings> {
        if let Some(readings) = self.current.get(cgroup) {
            return *readings;
        }
        let before = self.before.get(cgroup).copied().flatten();
        let readings = self.read(cgroup).map(|latest| Readings {
            first: before.map_or(latest, |before| before.first),
            previous: before.map(|before| before.latest),
            latest,
        });
        self.current.insert(cgroup.into(), readings);
        readings
    }

    fn read(&self, cgroup: &str) -> Option<Periods> {
        // The root has no limit, though a kernel may list counters for it.
        let text = fs::read_to_string(
            self.tree.folder_of(cgroup).filter(|_| cgroup != "/")?.join("cpu.stat"),
        )
        .ok()?;
        let field = |name| text.lines().find_map(|line| line.strip_prefix(name)?.parse().ok());
        Some(Periods { all: field("nr_periods ")?, throttled: field("nr_throttled ")? })
    }
}
