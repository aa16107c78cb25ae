//! Which row of the page each of the timeline's records belongs to. Working that out costs more
//! than all the rest of a refresh, so it is kept, and only new records are added.

use std::rc::Rc;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use super::timeline::Timeline;
use crate::profile::{Cgroup, Key, Names, Owner};

/// What the grouping depends on besides the records.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Question {
    pub by: Vec<Key>,
    /// Only the records that are in all these rows, each under its keys.
    pub within: Vec<(Vec<Key>, Owner)>,
    /// How often the records have been renumbered.
    pub folds: usize,
}

#[derive(Default)]
pub struct Grouping {
    question: Question,
    pub rows: IndexSet<Owner, FxBuildHasher>,
    /// For each record, its index in `rows`.
    pub row_of: Vec<Option<usize>>,
    /// The cgroups that lacked a name when they were grouped, with the names that they had.
    provisional: Vec<(Rc<Cgroup>, Names)>,
}

impl Grouping {
    pub fn update(&mut self, timeline: &Timeline, question: Question) {
        let renamed =
            self.provisional.iter().any(|(cgroup, names)| *cgroup.names.borrow() != *names);
        if renamed || question != self.question {
            *self = Self { question, ..Self::default() };
        }
        let Question { by, within, .. } = &self.question;
        for (owner, _) in timeline.records().skip(self.row_of.len()) {
            // Samples from before the page was opened have no site.
            let located = |key: &Key| {
                !key.needs_sites() || owner.site.as_ref().is_some_and(|site| site.has(*key))
            };
            let inside = by.iter().all(located)
                && within
                    .iter()
                    .enumerate()
                    .all(|(depth, (keys, row))| row_within(owner, keys, &within[..depth]) == *row);
            self.row_of
                .push(inside.then(|| self.rows.insert_full(row_within(owner, by, within)).0));
            let names =
                owner.cgroup.iter().map(|cgroup| (cgroup.clone(), cgroup.names.borrow().clone()));
            self.provisional.extend(names.filter(|(_, names)| !names.are_complete()));
        }
    }
}

/// Inside a pod, its containers do not repeat its name.
fn row_within(owner: &Owner, by: &[Key], within: &[(Vec<Key>, Owner)]) -> Owner {
    let row = owner.under(by);
    let in_pod = within.iter().any(|(keys, _)| keys.contains(&Key::Pod));
    Owner { pod: row.pod.filter(|_| !in_pod), ..row }
}
