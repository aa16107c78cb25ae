//! Puts a cgroup's path and the runtimes' state together into names.

use std::{collections::HashMap, fs, path::Path, rc::Rc};

use super::{
    layout::{self, Role},
    mounts::Mount,
    state::{Record, State},
};
use crate::{
    host::Root,
    profile::{Container, Names, Pod},
};

/// Whose files hold the name.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Keeper {
    Host,
    /// A rootless runtime of the user with this UID.
    User(String),
    /// A runtime inside the container at this cgroup, as on a node of kind.
    Container(String),
}

/// Where the runtimes' state is found.
#[derive(Clone, Copy)]
pub struct Places<'a> {
    pub files: &'a Path,
    pub proc: &'a Path,
    pub tree: &'a Mount,
}

/// One round of lookups. The default one goes by paths alone.
#[derive(Default)]
pub struct Runtimes<'a> {
    places: Option<Places<'a>>,
    states: HashMap<Keeper, Option<State>>,
}

impl<'a> Runtimes<'a> {
    pub fn at(places: Places<'a>) -> Self {
        Self { places: Some(places), states: HashMap::new() }
    }

    /// The innermost container and pod on `path`. A unit counts only outside every container.
    pub fn names(&mut self, path: &str) -> Names {
        let mut keepers =
            vec![layout::user(path).map_or(Keeper::Host, |uid| Keeper::User(uid.into()))];
        let named = |name: &str, is_unit| Container { name: Some(name.into()), id: None, is_unit };
        let (mut container, mut pod, mut unit) = (None, None::<Pod>, None);
        for (role, cgroup) in layout::roles(path) {
            match role {
                Role::Unit(name) => unit = Some(named(name, true)),
                Role::Pod(uid) => {
                    let found = self.ask(&keepers, |state| state.pod(&uid));
                    let (namespace, name) = found.map(|pod| (pod.namespace, pod.name)).unzip();
                    (container, unit, pod) = (None, None, Some(Pod { namespace, name, uid }));
                }
                Role::Lxc(name) => {
                    container = Some(named(name, false));
                    keepers.push(Keeper::Container(cgroup.into()));
                }
                Role::Container(id) => {
                    let Record { name, pod: pod_name } =
                        self.ask(&keepers, |state| state.container(id)).unwrap_or_default();
                    container = Some(Container { name, id: Some(id.into()), is_unit: false });
                    if let Some(found) = pod_name {
                        let uid = pod.map(|pod| pod.uid).unwrap_or_default();
                        pod = Some(Pod {
                            namespace: Some(found.namespace),
                            name: Some(found.name),
                            uid,
                        });
                    }
                    keepers.push(Keeper::Container(cgroup.into()));
                }
            }
        }
        // `ctr` puts a task at `/NAMESPACE/NAME`, which only containerd's state gives away.
        let mut task = || {
            let [namespace, name] = path.split('/').skip(1).take(2).collect::<Vec<_>>()[..] else {
                return None;
            };
            self.ask(&[Keeper::Host], |state| {
                state.has_task(namespace, name).then(|| named(name, false))
            })
        };
        Names {
            container: container.or(unit).or_else(&mut task).map(Rc::new),
            pod: pod.map(Rc::new),
        }
    }

    /// The first answer, from the outermost keeper in.
    fn ask<T>(&mut self, keepers: &[Keeper], question: impl Fn(&State) -> Option<T>) -> Option<T> {
        keepers.iter().find_map(|keeper| {
            if !self.states.contains_key(keeper) {
                self.states.insert(keeper.clone(), self.open(keeper));
            }
            question(self.states[keeper].as_ref()?)
        })
    }

    fn open(&self, keeper: &Keeper) -> Option<State> {
        let Places { files, proc, tree } = self.places?;
        let (folder, user) = match keeper {
            Keeper::Host => (files.into(), None),
            Keeper::User(uid) => (files.into(), Some(uid.as_str())),
            Keeper::Container(cgroup) => {
                let folder = tree.folder_of(cgroup)?;
                let first_process = |list| {
                    fs::read_to_string(folder.join(list).join("cgroup.procs"))
                        .ok()?
                        .lines()
                        .next()?
                        .parse::<u32>()
                        .ok()
                };
                let lists = ["init.scope", "container/init.scope", "container", "."];
                (proc.join(format!("{}/root", lists.into_iter().find_map(first_process)?)), None)
            }
        };
        Some(State::new(Root::open(&folder).ok()?, user))
    }
}
