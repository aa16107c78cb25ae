//! Finds what `--cgroup`, `--container` and `--pod` mean.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Component, Path},
    rc::Rc,
};

use super::{Cgroups, mounts::Mount};
use crate::{
    error::{Kind, Result},
    profile::{Cgroup, Names, Selector, short_id},
};

const LISTED_CANDIDATES: usize = 20;

/// What a selector was found to mean.
#[derive(Clone, Debug)]
pub enum Target {
    Cgroup(String),
    Container(Identity),
    Pod(Identity),
}

/// The id holds whatever name is learned later. The name, if that is what was given, also fits
/// the successor after a restart.
#[derive(Clone, Debug)]
pub struct Identity {
    id: Option<String>,
    name: Option<String>,
}

impl Identity {
    fn fits(&self, (name, id): Candidate) -> bool {
        self.name == Some(name) || id.is_some() && self.id == id
    }
}

fn container(names: &Names) -> Option<Candidate> {
    let container = names.container.as_ref()?;
    let pod = names.pod.as_ref().map(|pod| pod.full_name() + "/").unwrap_or_default();
    Some((pod + container.name(), container.id.clone()))
}

fn pod(names: &Names) -> Option<Candidate> {
    names
        .pod
        .as_ref()
        .map(|pod| (pod.full_name(), Some(pod.uid.clone()).filter(|uid| !uid.is_empty())))
}

impl Target {
    /// Finds what `selector` means among `cgroups`, whose tree may be mounted at `top`.
    pub(super) fn find(
        selector: &Selector,
        cgroups: &[&Cgroup],
        top: Option<&Mount>,
    ) -> Result<Self> {
        let all = |describe: fn(&Names) -> Option<Candidate>| {
            cgroups.iter().filter_map(|cgroup| describe(&cgroup.names.borrow())).collect()
        };
        let live = top.is_some();
        match selector {
            Selector::Cgroup(path) => select_path(path, cgroups, top).map(Self::Cgroup),
            Selector::Container(wanted) => {
                choose("container", wanted, &all(container), live).map(Self::Container)
            }
            Selector::Pod(wanted) => choose("pod", wanted, &all(pod), live).map(Self::Pod),
        }
    }

    /// Finds what `selector` means among the cgroups of a file.
    pub fn among(selector: &Selector, cgroups: &[&Cgroup]) -> Result<Self> {
        Self::find(selector, cgroups, None)
    }

    /// Whether `cgroup` is this, or below it.
    pub fn covers(&self, cgroup: &Cgroup) -> bool {
        let names = cgroup.names.borrow();
        match self {
            Self::Cgroup(top) => {
                cgroup.path.as_ref().is_some_and(|path| Path::new(path).starts_with(top))
            }
            Self::Container(identity) => {
                container(&names).is_some_and(|found| identity.fits(found))
            }
            Self::Pod(identity) => pod(&names).is_some_and(|found| identity.fits(found)),
        }
    }
}

fn select_path(given: &str, cgroups: &[&Cgroup], top: Option<&Mount>) -> Result<String> {
    let spelled = Path::new(given.strip_prefix("0::").unwrap_or(given));
    let mounted = top
        .and_then(|top| Some(Path::new(&top.cgroup).join(spelled.strip_prefix(&top.folder).ok()?)));
    let mut parts = Vec::new();
    for part in mounted.as_deref().unwrap_or(spelled).components() {
        match part {
            Component::Normal(name) => parts.push(name.to_string_lossy()),
            Component::ParentDir => drop(parts.pop()),
            _ => {}
        }
    }
    let wanted = format!("/{}", parts.join("/"));
    let paths = || cgroups.iter().filter_map(|cgroup| cgroup.path.as_deref());
    // From inside a cgroup namespace, the others are spelled from some `/../..` on.
    let outside = |path: &&str| {
        given.trim_start_matches("0::").starts_with("/../") && path.ends_with(&wanted)
    };
    if let [path] = paths().filter(|path| *path == wanted || outside(path)).collect::<Vec<_>>()[..]
    {
        return Ok(path.into());
    }
    // A file has only the cgroups that had samples, and not their parents.
    if top.is_none() && paths().any(|path| Path::new(path).starts_with(&wanted)) {
        return Ok(wanted);
    }
    let leaf = wanted.rsplit('/').next().unwrap_or_default().to_lowercase();
    let similar: BTreeSet<_> =
        paths().filter(|path| path.to_lowercase().ends_with(&leaf)).collect();
    let remedy = match top {
        _ if !similar.is_empty() => {
            format!("Similar ones:{}", listing(similar.into_iter().map(Into::into)))
        }
        Some(top) => format!(
            "Give a path as /proc/PID/cgroup spells it, or a folder under {}.",
            top.folder.display()
        ),
        None => "--by cgroup lists those in the file.".into(),
    };
    Err(Kind::Failed.because(format!("there is no cgroup {wanted}")).remedy(remedy))
}

impl Cgroups {
    pub fn select(&self, selector: &Selector) -> Result<Target> {
        let live: Vec<_> = self.live().map(Rc::as_ref).collect();
        Target::find(selector, &live, Some(&self.mounts.unified))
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

/// A name wins over an id, and the right letter case over another.
fn choose(noun: &str, wanted: &str, all: &BTreeSet<Candidate>, live: bool) -> Result<Identity> {
    let is_called = |name: &str, wanted: &str| {
        let names = [name, name.strip_suffix(".service").unwrap_or(name)];
        names.iter().any(|name| {
            name.strip_suffix(wanted)
                .is_some_and(|before| before.is_empty() || before.ends_with('/'))
        })
    };
    // kubectl shows an id as `containerd://…`.
    let lowercase = wanted.rsplit("://").next().unwrap_or(wanted).to_lowercase();
    let rules: [&dyn Fn(&&Candidate) -> bool; 4] = [
        &|(name, _)| name == wanted,
        &|(name, _)| is_called(name, wanted),
        &|(name, _)| is_called(&name.to_lowercase(), &lowercase),
        &|(_, id)| id.as_ref().is_some_and(|id| id.starts_with(&lowercase)),
    ];
    let describe = |(name, id): &Candidate| match id.as_deref().map(short_id) {
        Some(id) if !name.ends_with(id) => format!("{name}  {id}"),
        _ => name.clone(),
    };
    let mut matches = rules.iter().map(|rule| all.iter().filter(rule).cloned().collect::<Vec<_>>());
    match matches.find(|found| !found.is_empty()).as_deref() {
        Some([only @ (name, id)]) => {
            Ok(Identity { id: id.clone(), name: rules[2](&only).then(|| name.clone()) })
        }
        Some(several) => Err(Kind::Usage
            .because(format!("`{wanted}` could be any of {} {noun}s", several.len()))
            .remedy(format!("Name one of:{}", listing(several.iter().map(describe))))),
        None if all.is_empty() => Err(Kind::Failed
            .because(format!("there is no {noun} `{wanted}`, nor any other"))
            .remedy(if live {
                "In a container, mount the host's /sys/fs/cgroup and give --host-root."
            } else {
                "--by cgroup lists the cgroups in the file."
            })),
        None => {
            let mut nearest: Vec<_> = all.iter().collect();
            nearest.sort_by_key(|(name, id)| {
                (!name.to_lowercase().contains(&lowercase), id.is_none())
            });
            Err(Kind::Failed.because(format!("there is no {noun} `{wanted}`")).remedy(format!(
                "These are {}:{}",
                if live { "running" } else { "in the file" },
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
