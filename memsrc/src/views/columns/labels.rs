//! The cells that say who a row is.

use super::Column;
use crate::{
    number,
    profile::{Frame, Name, Owner, Region, RegionKind, Site, file_name, short_id},
    text::harmless,
};

impl Column {
    /// What this column says about `owner`, if it is one of those that name a row.
    pub fn label(self, owner: &Owner) -> Option<String> {
        match self {
            Self::Pid => owner.process.map(|process| process.pid.to_string()),
            Self::Tid => owner.tid.map(|tid| tid.to_string()),
            // The live screen lets go of processes that have long been idle.
            Self::Name => Some(match owner.name().map(Name::known) {
                Some(Some(name)) => harmless(&name.text()).into_owned(),
                Some(None) => "(unnamed)".into(),
                None => "(earlier)".into(),
            }),
            Self::Cgroup => owner.cgroup.as_ref().map(|cgroup| match &cgroup.path {
                Some(path) => brief(path),
                None => format!("(cgroup {})", cgroup.id),
            }),
            Self::Container { with_pod } => {
                let name =
                    owner.container.as_ref().map_or("(no container)", |container| container.name());
                let pod = owner.pod.as_ref().filter(|_| with_pod);
                Some(brief(
                    &pod.map_or_else(|| name.into(), |pod| format!("{}/{name}", pod.name())),
                ))
            }
            Self::Pod => {
                Some(owner.pod.as_ref().map_or_else(
                    || "(no pod)".into(),
                    |pod| harmless(&pod.full_name()).into_owned(),
                ))
            }
            Self::Cpu => owner.cpu.map(|cpu| cpu.to_string()),
            Self::Node => owner.node.map(|node| node.to_string()),
            Self::Symbol | Self::Line | Self::Mapping | Self::Object if owner.site.is_none() => {
                Some("(no room)".into())
            }
            _ => self.site_label(owner.site.as_ref()?).map(|label| harmless(&label).into_owned()),
        }
    }

    fn site_label(self, site: &Site) -> Option<String> {
        match self {
            Self::Symbol => Some(site.symbol.as_ref()?.name.to_string()),
            Self::Binary => Some(file_name(site.symbol.as_ref()?.binary.as_ref()?).into()),
            Self::Line => short_line(site.line.as_ref()?),
            Self::Function => Some(site.line.as_ref()?.function.name.to_string()),
            Self::Mapping => site.region.as_ref().map(region_label),
            Self::Object => {
                Some(site.object.as_ref().map_or("(no global)", |object| &object.name).into())
            }
            _ => None,
        }
    }
}

/// `slot.c:212`.
pub fn short_line(frame: &Frame) -> Option<String> {
    frame.line().map(|line| file_name(&line).into())
}

pub fn region_label(Region { kind, name, extent }: &Region) -> String {
    let name = harmless(name);
    match (kind, extent) {
        (_, Some((start, size))) => format!("{name} {} at {start:#x}", number::bytes(*size)),
        (RegionKind::Binary, _) => format!("{} (globals)", file_name(&name)),
        (RegionKind::Shared, _) => format!("{name} (shared)"),
        _ => name.into(),
    }
}

/// A harmless name whose 64-digit ids are cut as the runtimes cut them.
fn brief(name: &str) -> String {
    let words = name.split_inclusive(|c: char| !c.is_ascii_hexdigit());
    let words = words.flat_map(|word| match word.split_at_checked(64) {
        Some((id, rest)) if id.bytes().all(|digit| digit.is_ascii_hexdigit()) => {
            [short_id(id), rest]
        }
        _ => [word, ""],
    });
    harmless(&words.collect::<String>()).into_owned()
}
