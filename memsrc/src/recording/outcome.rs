//! Describes a recording that has been read: how it was taken, and what it lacks.

use std::time::Duration;

use perf_event_open_sys::bindings as sys;

use super::{Recording, events::Event, frames::Frames, parser::Parser, roles::Role};
use crate::{
    error::{Error, Kind, Result},
    number::count_of,
    profile::{Key, Lost, Mode, Profile, Run, Scope},
};

const LISTED_EVENTS: usize = 20;

impl Recording {
    pub(super) fn run(
        self,
        parser: &Parser<'_>,
        profile: &Profile,
        not_memory: u64,
        late: u64,
    ) -> Result<Run> {
        let (header, roles) = (&parser.header, parser.roles());
        let mut notes: Vec<_> = self.files.iter().filter_map(Frames::shortfall).collect();
        if self.unfinished {
            notes.push(format!(
                "perf did not finish {}: the {} that it wrote were read, and what it still held is lost.",
                self.name,
                count_of(self.files.iter().map(Frames::position).sum(), "byte")
            ));
        }
        notes.extend(self.notes);
        let sampled: u64 = roles.used(header).map(|(event, _)| event.samples).sum();
        let is_empty = profile.owners.is_empty() && profile.other.is_empty();
        // An empty profile may also be the work of -U or -K.
        if sampled == 0
            || is_empty && (not_memory > 0 || parser.request.selection.scope.mode == Mode::Both)
        {
            return Err(without_samples(&self.name, parser, &notes));
        }

        let mut sampling = roles.sampling(header, &mut notes);
        let any = |count: fn(&crate::profile::Counts) -> u64| {
            profile.owners.values().any(|tally| tally.sum(count) > 0)
        };
        sampling.reported.hitm |= any(|counts| counts.hitm);
        sampling.reported.peer |= any(|counts| counts.peer);
        let events = header.events.all.iter().zip(&roles.of_event);
        let unused: Vec<_> = events
            .filter(|(event, role)| role.is_none() && event.samples > 0)
            .map(|(event, _)| event)
            .collect();
        if !unused.is_empty() {
            notes.push(format!("Other events are left out: {}.", listing(&unused)));
        }
        let mut cgroups = profile.owners.keys().map(|owner| owner.cgroup.as_ref()?.path.as_deref());
        if !is_empty && cgroups.all(|path| path == Some("/")) {
            notes.push("Every sample has the root cgroup. perf goes by the perf_event controller, which may not have been in use.".into());
        }
        let lacks_callers = |(event, _): (&Event, _)| {
            !event.fields.has(sys::PERF_SAMPLE_CALLCHAIN)
                || event.fields.has(sys::PERF_SAMPLE_STACK_USER)
        };
        if parser.request.keys.contains(&Key::Stack) && roles.used(header).any(lacks_callers) {
            notes.push(
                "The stacks lack their callers: record with -g, of code that has frame pointers."
                    .into(),
            );
        }
        if late > 0 {
            let records = count_of(late, "record");
            notes.push(format!(
                "{records} came far out of order, so some samples may have the wrong name."
            ));
        }
        if profile.unlisted > 0 {
            let samples = count_of(profile.unlisted, "sample");
            notes.push(format!("{samples} whose task is unknown count as (other)."));
        }
        let mode = roles
            .used(header)
            .map(|(event, _)| event.mode)
            .reduce(|a, b| if a == b { a } else { Mode::Both });
        let command = roles.used(header).any(|(event, _)| event.follows_command);
        let command = command.then(|| header.command.clone().unwrap_or_else(|| "a command".into()));
        Ok(Run {
            machine: header.machine.clone().into(),
            file: Some(self.name),
            recorded: true,
            sampling,
            scope: Scope { mode: mode.unwrap_or_default(), command, ..Scope::default() },
            duration: Duration::from_nanos(parser.span.map_or(0, |(first, last)| last - first)),
            not_memory,
            lost: Lost { overrun: parser.lost.overrun.max(parser.overrun_by_perf), ..parser.lost },
            fallback: None,
            notes,
        })
    }
}

fn listing(events: &[&Event]) -> String {
    let listed = events.iter().take(LISTED_EVENTS);
    let listed = listed.map(|event| {
        format!("{} ({})", event.title().replace('\n', r"\n"), count_of(event.samples, "sample"))
    });
    let more =
        events.len().checked_sub(LISTED_EVENTS + 1).map(|more| format!("and {} more", more + 1));
    listed.chain(more).collect::<Vec<_>>().join(", ")
}

fn without_samples(name: &str, parser: &Parser<'_>, notes: &[String]) -> Error {
    let mut events: Vec<_> = parser.header.events.all.iter().collect();
    events.sort_by_key(|event| event.samples == 0);
    let has_faults = parser.request.line_size.is_none()
        && events
            .iter()
            .any(|event| event.samples > 0 && Role::of_faults(&parser.header, event).is_some());
    let (what, remedy) = match (parser.request.faults, has_faults) {
        (true, _) => (
            "page faults",
            "Record some with `perf record -e minor-faults,major-faults -c 1 -d -a -- sleep 10`.",
        ),
        (false, true) => (
            "memory samples",
            "Record some with `perf mem record -a -- sleep 10`. `--source faults` reports the page faults in this file.",
        ),
        (false, false) => ("memory samples", "Record some with `perf mem record -a -- sleep 10`."),
    };
    let events = if events.is_empty() {
        "it names no event".into()
    } else {
        format!("its events are {}", listing(&events))
    };
    let remedy = notes.iter().map(String::as_str).chain([remedy]).collect::<Vec<_>>().join(" ");
    Kind::Failed.because(format!("{name} has no {what}; {events}")).remedy(remedy)
}
