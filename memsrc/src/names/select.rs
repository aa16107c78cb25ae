//! Finds what `--cgroup`, `--container` and `--pod` mean.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Component, Path},
    rc::Rc,
};

use super::Cgroups;
use crate::{
    error::{Kind, Result},
    profile::{Cgroup, Names, Selector},
};

const LISTED_CANDIDATES: usize = 20;

/// What a selector was found to mean. It also fits cgroups that are made later, as on a restart.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    Cgroup(String),
    /// By `[namespace/pod/]name`, or by id if that is how it was chosen.
    Container(String, Option<String>),
    /// By `namespace/name`.
    Pod(String),
}

fn container_name(names: &Names) -> Option<String> {
    let name = names.container.as_ref()?.name();
    Some(
        names.pod.as_ref().map_or_else(|| name.into(), |pod| format!("{}/{name}", pod.full_name())),
    )
}

impl Target {
    fn covers(&self, cgroup: &Cgroup) -> bool {
        let names = cgroup.names.borrow();
        match self {
            Self::Cgroup(path) => cgroup.path.as_ref() == Some(path),
            Self::Container(_, id @ Some(_)) => {
                names.container.as_ref().is_some_and(|found| found.id == *id)
            }
            Self::Container(name, None) => container_name(&names).as_ref() == Some(name),
            Self::Pod(name) => names.pod.as_ref().is_some_and(|pod| pod.full_name() == *name),
        }
    }
}

impl Cgroups {
    pub fn select(&self, selector: &Selector) -> Result<Target> {
        let candidates = |describe: fn(&Names) -> Option<Candidate>| {
            self.live()
                .filter_map(|cgroup| describe(&cgroup.names.borrow()))
                .collect::<BTreeSet<_>>()
        };
        match selector {
            Selector::Cgroup(path) => self.select_path(path),
            Selector::Container(wanted) => {
                let all = candidates(|names| {
                    Some((container_name(names)?, names.container.as_ref()?.id.clone()))
                });
                choose("container", wanted, &all).map(|(name, id)| Target::Container(name, id))
            }
            Selector::Pod(wanted) => {
                let all = candidates(|names| {
                    names.pod.as_ref().map(|pod| (pod.full_name(), Some(pod.uid.clone())))
                });
                choose("pod", wanted, &all).map(|(name, _)| Target::Pod(name))
            }
        }
    }

    fn select_path(&self, given: &str) -> Result<Target> {
        let top = &self.mounts.unified;
        let spelled = Path::new(given.strip_prefix("0::").unwrap_or(given));
        let spelled = spelled
            .strip_prefix(&top.folder)
            .map_or_else(|_| spelled.into(), |below| Path::new(&top.cgroup).join(below));
        let parts = spelled.components().filter_map(|part| match part {
            Component::Normal(name) => name.to_str(),
            _ => None,
        });
        let wanted = format!("/{}", parts.collect::<Vec<_>>().join("/"));
        let paths = || self.live().filter_map(|cgroup| cgroup.path.as_deref());
        // From inside a cgroup namespace, the others are spelled from some `/../..` on.
        let outside = |path: &&str| given.contains("/../") && path.ends_with(&wanted);
        if let [path] =
            paths().filter(|path| *path == wanted || outside(path)).collect::<Vec<_>>()[..]
        {
            return Ok(Target::Cgroup(path.into()));
        }
        let leaf = wanted.rsplit('/').next().unwrap_or_default().to_lowercase();
        let similar: BTreeSet<_> =
            paths().filter(|path| path.to_lowercase().ends_with(&leaf)).collect();
        let remedy = if similar.is_empty() {
            format!(
                "Give a path as /proc/PID/cgroup spells it, or a folder under {}.",
                top.folder.display()
            )
        } else {
            format!("Similar ones:{}", listing(similar.into_iter().map(Into::into)))
        };
        Err(Kind::Failed.because(format!("there is no cgroup {wanted}")).remedy(remedy))
    }

    /// The outermost cgroups that the `targets` mean at present, oldest first.
    pub fn roots(&self, targets: &[Target]) -> Vec<Rc<Cgroup>> {
        let covered =
            self.live().filter(|cgroup| targets.iter().any(|target| target.covers(cgroup)));
        let by_path: BTreeMap<_, _> =
            covered.filter_map(|cgroup| Some((Path::new(cgroup.path.as_ref()?), cgroup))).collect();
        let outermost = by_path
            .iter()
            .filter(|(path, _)| !path.ancestors().skip(1).any(|above| by_path.contains_key(above)));
        let mut roots: Vec<_> = outermost.map(|(_, &cgroup)| cgroup.clone()).collect();
        roots.sort_by_key(|cgroup| cgroup.id);
        roots
    }
}

/// A name, with its id.
type Candidate = (String, Option<String>);
type Rule<'a> = &'a dyn Fn(&Candidate) -> Option<Candidate>;

/// The name that `wanted` means, with the id if it went by that. A name wins over an id, and the
/// right letter case over another.
fn choose(noun: &str, wanted: &str, all: &BTreeSet<Candidate>) -> Result<Candidate> {
    let is_called = |name: &str, wanted: &str| {
        let names = [name, name.strip_suffix(".service").unwrap_or(name)];
        names.iter().any(|name| {
            name.strip_suffix(wanted)
                .is_some_and(|before| before.is_empty() || before.ends_with('/'))
        })
    };
    // kubectl shows an id as `containerd://…`.
    let lowercase = wanted.rsplit("://").next().unwrap_or(wanted).to_lowercase();
    let rules: [Rule<'_>; 4] = [
        &|(name, _)| (name == wanted).then(|| (name.clone(), None)),
        &|(name, _)| is_called(name, wanted).then(|| (name.clone(), None)),
        &|(name, _)| is_called(&name.to_lowercase(), &lowercase).then(|| (name.clone(), None)),
        &|found| found.1.as_ref()?.starts_with(&lowercase).then(|| found.clone()),
    ];
    let describe = |(name, id): &Candidate| {
        id.as_ref().map_or_else(|| name.clone(), |id| format!("{name}  {id:.12}"))
    };
    let mut matches = rules.iter().map(|rule| all.iter().filter_map(rule).collect::<BTreeSet<_>>());
    match matches.find(|found| !found.is_empty()).map(Vec::from_iter).as_deref() {
        Some([only]) => Ok(only.clone()),
        Some(several) => Err(Kind::Usage
            .because(format!("`{wanted}` could be any of {} {noun}s", several.len()))
            .remedy(format!("Name one of:{}", listing(several.iter().map(describe))))),
        None if all.is_empty() => Err(Kind::Failed
            .because(format!("there is no {noun} `{wanted}`, nor any other"))
            .remedy("In a container, mount the host's /sys/fs/cgroup and give --host-root.")),
        None => {
            let mut nearest: Vec<_> = all.iter().collect();
            nearest.sort_by_key(|(name, id)| {
                (!name.to_lowercase().contains(&lowercase), id.is_none())
            });
            Err(Kind::Failed.because(format!("there is no {noun} `{wanted}`")).remedy(format!(
                "These are running:{}",
                listing(nearest.into_iter().map(describe))
            )))
        }
    }
}

fn listing(names: impl ExactSizeIterator<Item = String>) -> String {
    let more = names.len().checked_sub(LISTED_CANDIDATES).filter(|&more| more > 0);
    let lines = names.take(LISTED_CANDIDATES).chain(more.map(|more| format!("and {more} more")));
    lines.flat_map(|line| ["\n  ".into(), line.replace('\n', r"\n")]).collect()
}
