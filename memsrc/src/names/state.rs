//! Where each runtime, and the kubelet, writes names down. docs/containers.md lists the files.

use std::{cell::OnceCell, collections::HashMap};

use serde::Deserialize;

use crate::host::Root;

const CONTAINERD_TASKS: [&str; 3] = [
    "run/containerd/io.containerd.runtime.v2.task",
    "run/k3s/containerd/io.containerd.runtime.v2.task",
    "run/k0s/containerd/io.containerd.runtime.v2.task",
];
const CONTAINERS_STORAGE: [&str; 2] = ["var/lib/containers/storage", "run/containers/storage"];
const DOCKER_DATA: [&str; 2] = ["var/lib/docker", "var/snap/docker/common/var-lib-docker"];
/// Kubernetes' own limit; a longer name is someone's mischief.
const LONGEST_NAME: usize = 253;

/// What a runtime knows of a container.
#[derive(Clone, Debug, Default)]
pub struct Record {
    pub name: Option<String>,
    pub pod: Option<PodName>,
}

#[derive(Clone, Debug)]
pub struct PodName {
    pub namespace: String,
    pub name: String,
}

#[derive(Default, Deserialize)]
struct Labels(HashMap<String, String>);

impl Labels {
    /// From containerd's annotations, or the kubelet's labels as CRI-O and Docker keep them.
    fn record(&self) -> Record {
        let first = |keys: &[&str]| keys.iter().find_map(|key| plausible(self.0.get(*key)?));
        let is_sandbox =
            first(&["io.kubernetes.cri.container-type"]).is_some_and(|kind| kind == "sandbox");
        let name = first(&[
            "io.kubernetes.cri.container-name",
            "io.kubernetes.container.name",
            "nerdctl/name",
        ]);
        let namespace =
            first(&["io.kubernetes.cri.sandbox-namespace", "io.kubernetes.pod.namespace"]);
        let pod = first(&["io.kubernetes.cri.sandbox-name", "io.kubernetes.pod.name"]);
        Record {
            // As the other runtimes call the container that only holds a pod's namespaces.
            name: name.or(is_sandbox.then(|| "POD".into())),
            pod: namespace.zip(pod).map(|(namespace, name)| PodName { namespace, name }),
        }
    }
}

fn plausible(name: &str) -> Option<String> {
    (1..=LONGEST_NAME).contains(&name.len()).then(|| name.into())
}

/// The files under one root. Each list is read once, so make a new one for each round of lookups.
pub struct State {
    root: Root,
    /// The home of the user whose rootless runtimes are meant.
    home: Option<String>,
    bundles: OnceCell<Vec<String>>,
    docker_data: OnceCell<Vec<String>>,
    podman_names: OnceCell<HashMap<String, String>>,
    container_logs: OnceCell<HashMap<String, Record>>,
    pod_logs: OnceCell<HashMap<String, PodName>>,
}

impl State {
    pub fn new(root: Root, user: Option<&str>) -> Self {
        let home = user.and_then(|uid| {
            let passwd = root.text("etc/passwd")?;
            let account = passwd.lines().find(|account| account.split(':').nth(2) == Some(uid))?;
            account.split(':').nth(5).map(Into::into)
        });
        let (bundles, docker_data, podman_names, container_logs, pod_logs) = Default::default();
        Self { root, home, bundles, docker_data, podman_names, container_logs, pod_logs }
    }

    pub fn container(&self, id: &str) -> Option<Record> {
        let sources = [Self::in_bundle, Self::in_docker, Self::in_podman, Self::in_log];
        sources.iter().find_map(|source| source(self, id).filter(|record| record.name.is_some()))
    }

    /// Whether containerd runs a task `name` in `namespace`, as `ctr` starts them.
    pub fn has_task(&self, namespace: &str, name: &str) -> bool {
        let namespace = format!("/{namespace}");
        let mut folders = self.bundles().iter().filter(|folder| folder.ends_with(&namespace));
        folders.any(|folder| self.root.exists(&format!("{folder}/{name}")))
    }

    /// From the kubelet's `NAMESPACE_NAME_UID` folders.
    pub fn pod(&self, uid: &str) -> Option<PodName> {
        let parse = |folder: String| match folder.split('_').collect::<Vec<_>>()[..] {
            [namespace, name, uid] => {
                Some((uid.into(), PodName { namespace: namespace.into(), name: name.into() }))
            }
            _ => None,
        };
        let pods = self
            .pod_logs
            .get_or_init(|| self.root.list("var/log/pods").into_iter().filter_map(parse).collect());
        pods.get(uid).cloned()
    }

    /// containerd's folder of bundles for each of its namespaces.
    fn bundles(&self) -> &[String] {
        self.bundles.get_or_init(|| {
            CONTAINERD_TASKS.iter().flat_map(|tasks| self.subfolders(tasks)).collect()
        })
    }

    fn subfolders(&self, folder: &str) -> impl Iterator<Item = String> {
        self.root.list(folder).into_iter().map(move |name| format!("{folder}/{name}"))
    }

    /// From the OCI configuration that containerd or CRI-O wrote.
    fn in_bundle(&self, id: &str) -> Option<Record> {
        #[derive(Deserialize)]
        struct Spec {
            annotations: Labels,
        }
        let containerd = self.bundles().iter().map(|folder| format!("{folder}/{id}"));
        let crio =
            CONTAINERS_STORAGE.map(|storage| format!("{storage}/overlay-containers/{id}/userdata"));
        let spec: Spec = containerd
            .chain(crio)
            .find_map(|bundle| self.root.json(&format!("{bundle}/config.json")))?;
        Some(spec.annotations.record())
    }

    fn in_docker(&self, id: &str) -> Option<Record> {
        #[derive(Deserialize)]
        struct Daemon {
            #[serde(rename = "data-root")]
            data_root: String,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Container {
            name: String,
            config: Config,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Config {
            labels: Option<Labels>,
        }
        let folders = self.docker_data.get_or_init(|| {
            let moved =
                self.root.json("etc/docker/daemon.json").map(|daemon: Daemon| daemon.data_root);
            let rootless = self.home.as_ref().map(|home| format!("{home}/.local/share/docker"));
            moved.into_iter().chain(rootless).chain(DOCKER_DATA.map(Into::into)).collect()
        });
        let read =
            |data| self.root.json::<Container>(&format!("{data}/containers/{id}/config.v2.json"));
        let container = folders.iter().find_map(read)?;
        let record = container.config.labels.unwrap_or_default().record();
        Some(Record {
            name: record.name.or_else(|| plausible(container.name.trim_start_matches('/'))),
            ..record
        })
    }

    fn in_podman(&self, id: &str) -> Option<Record> {
        #[derive(Deserialize)]
        struct Stored {
            id: String,
            #[serde(default)]
            names: Vec<String>,
        }
        let names = self.podman_names.get_or_init(|| {
            let rootless =
                self.home.as_ref().map(|home| format!("{home}/.local/share/containers/storage"));
            let storages: Vec<_> =
                rootless.into_iter().chain(CONTAINERS_STORAGE.map(Into::into)).collect();
            let drivers = storages
                .iter()
                .flat_map(|storage| self.subfolders(storage))
                .filter(|folder| folder.ends_with("-containers"));
            let lists = drivers.flat_map(|folder| {
                ["containers", "volatile-containers"].map(|list| format!("{folder}/{list}.json"))
            });
            let stored = lists.filter_map(|list| self.root.json::<Vec<Stored>>(&list)).flatten();
            stored
                .filter_map(|stored| Some((stored.id, plausible(stored.names.first()?)?)))
                .collect()
        });
        names.get(id).map(|name| Record { name: Some(name.clone()), pod: None })
    }

    /// From the kubelet's `POD_NAMESPACE_CONTAINER-ID.log` links.
    fn in_log(&self, id: &str) -> Option<Record> {
        let parse = |link: String| {
            let (names, id) = link.strip_suffix(".log")?.rsplit_once('-')?;
            let [pod, namespace, name] = names.split('_').collect::<Vec<_>>()[..] else {
                return None;
            };
            let pod = PodName { namespace: namespace.into(), name: pod.into() };
            Some((id.into(), Record { name: Some(name.into()), pod: Some(pod) }))
        };
        let logs = self.container_logs.get_or_init(|| {
            self.root.list("var/log/containers").into_iter().filter_map(parse).collect()
        });
        logs.get(id).cloned()
    }
}
