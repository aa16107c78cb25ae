//! Cgroups and logs laid out as the kubelet does, and memsrc inside a container.

use std::{fs, process::Command};

use rustix::process::Signal;
use testbed::{
    cgroups::{Tree, remove},
    memsrc::{self, Report, Running, refusal},
    pmu::{Model, Pmu},
    sh, workload,
};

use crate::loads;

/// Makes a container of the pod `shop/POD` and returns its cgroup's folder.
pub fn container(tree: &Tree, pod: &str, name: &str, digit: char) -> String {
    let id = digit.to_string().repeat(64);
    let uid = format!("{:08x}-12ec-4ec5-94b8-51cda7906370", pod.len());
    sh(&format!(
        "mkdir -p /var/log/containers /var/log/pods/shop_{pod}_{uid}/{name}; touch /var/log/containers/{pod}_shop_{name}-{id}.log"
    ));
    tree.make(&format!(
        "kubepods.slice/kubepods-pod{}.slice/cri-containerd-{id}.scope",
        uid.replace('-', "_")
    ))
}

#[test]
fn pods_and_containers_as_keys_and_scopes() {
    let (_pmu, tree) = (Pmu::load(Model::Skylake), Tree::new());
    let app = container(&tree, "checkout", "app", 'a');
    let envoy = container(&tree, "checkout", "envoy", 'b');
    let db = container(&tree, "db", "app", 'c');
    let steps =
        format!("cgroup={app} {} cgroup={envoy} {} cgroup={db} {}", loads(1), loads(2), loads(4));
    let rows = |options, fields: &[&str]| memsrc::of_command(options, &steps).listing(fields);
    assert_eq!(
        rows("--by pod", &["namespace", "pod", "samples"]),
        ["shop checkout 3", "shop db 4"]
    );
    assert_eq!(
        rows("--by container --pod checkout", &["pod", "container", "samples"]),
        ["checkout app 1", "checkout envoy 2"]
    );
    assert_eq!(
        rows("--by pod,pid --container bbb,db/app", &["pod", "comm", "samples"]),
        ["checkout workload 2", "db workload 4"]
    );
    let message = refusal(&mut memsrc::command("top --container app"), 2);
    assert!(message.contains("shop/checkout/app") && message.contains("shop/db/app"), "{message}");
}

#[test]
fn a_scope_follows_its_container_through_a_restart() {
    let (_pmu, tree) = (Pmu::load(Model::Skylake), Tree::new());
    let first = container(&tree, "web", "server", 'd');
    let mut top = Running::top("--container server --by container");
    workload::run(&format!("cgroup={first} {}", loads(1)));
    remove(first.as_ref());
    let second = container(&tree, "web", "server", 'e');
    top.await_log("new cgroup");
    workload::run(&format!("{} cgroup={second} {}", loads(4), loads(2)));
    assert_eq!(top.report().listing(&["container", "samples"]), ["server 1", "server 2"]);
}

#[test]
fn a_cgroup_that_memsrc_never_saw_alive_keeps_its_path() {
    let (_pmu, tree) = (Pmu::load(Model::Skylake), Tree::new());
    let top = Running::top("--by cgroup,container");
    top.signal(Signal::STOP);
    let brief = tree.make("a/brief.service");
    workload::run(&format!("cgroup={brief} {}", loads(3)));
    remove(tree.folder("a").as_ref());
    top.signal(Signal::CONT);
    assert_eq!(
        top.report().listing(&["cgroup", "container", "samples"]),
        [tree.path("a/brief.service brief.service 3")]
    );
}

#[test]
fn works_from_a_container_with_the_hosts_trees_mounted() {
    let (_pmu, tree) = (Pmu::load(Model::Skylake), Tree::new());
    let (app, own) = (container(&tree, "api", "main", 'f'), tree.make("monitor"));
    // Its own PID, mount and cgroup namespaces, and nothing of the host's where it would be.
    let script =
        "mkdir -p /host/var/log; mount --bind /var/log /host/var/log; mount -t tmpfs none /var/log
        exec memsrc top -v --format json -d 10m --host-root /host --by pod --pod api";
    fs::write("/tmp/contained", script).unwrap();
    let mut inside = workload::command(&format!(
        "cgroup={own} exec=/usr/bin/unshare -Cmpf --mount-proc --kill-child sh -e /tmp/contained"
    ));
    let top = Running::start(&mut inside);
    workload::run(&format!("cgroup={app} {}", loads(3)));
    sh(&format!("kill -INT $(cat /proc/{0}/task/{0}/children)", top.pid()));
    assert_eq!(
        Report::parse(&top.end(Signal::CONT)).listing(&["namespace", "pod", "samples"]),
        ["shop api 3"]
    );
}

#[test]
fn a_v1_only_host_is_told_what_is_unavailable() {
    let script = "umount /sys/fs/cgroup; mount -t cgroup -o none,name=old none /sys/fs/cgroup; memsrc top --by container";
    let message = refusal(Command::new("unshare").args(["-m", "sh", "-ec", script]), 3);
    assert!(message.contains("only cgroup v1"), "{message}");
}
