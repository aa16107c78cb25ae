//! All that it takes to say where samples were taken, live or recorded.

use crate::{
    host::Host,
    lines::Lines,
    profile::{CacheLine, Key, Process},
    symbols::{Finder, Locator, Origin},
    tasks::Tasks,
};

pub struct Sites {
    pub tasks: Tasks,
    pub locator: Locator,
    /// Only if cache lines are wanted.
    pub lines: Option<Lines>,
}

impl Sites {
    pub fn new(host: &Host, origin: Origin, keys: &[Key], line_size: Option<u8>) -> Self {
        Self {
            tasks: Tasks::default(),
            locator: Locator::new(Finder::new(host, origin), keys),
            lines: line_size.map(Lines::new),
        }
    }

    /// Up to `limit` lines that process `pid` or any has touched, and how many more there are.
    pub fn worst_lines(
        &mut self,
        pid: Option<u32>,
        limit: Option<usize>,
    ) -> (Vec<CacheLine>, usize) {
        let wanted = |process: &Process| pid.is_none_or(|pid| pid == process.pid);
        self.lines
            .as_mut()
            .map(|lines| lines.worst(&self.tasks, &mut self.locator, wanted, limit))
            .unwrap_or_default()
    }

    pub fn notes(&self) -> Vec<String> {
        self.lines.iter().flat_map(Lines::notes).chain(self.locator.names.notes()).collect()
    }
}
