//! Containers that Debian's runtimes really start, from a root folder made here.

use testbed::{
    daemon::{Daemon, succeeds},
    memsrc::{self, Report},
    pmu::{Model, Pmu},
    sh,
};

/// The arguments that make a container load three times from DRAM and exit.
const JOB: &str = "/bin/busybox dd if=/records of=/dev/simpmu";

fn make_root() {
    let records = crate::loads(3).replace("inject=", "");
    sh(&format!(
        "mkdir -p /tmp/root/bin; cp /bin/busybox /tmp/root/bin; cp {records} /tmp/root/records"
    ));
}

/// The report on a container that is gone, with its files, by the end.
fn sample(run: &str) -> Report {
    memsrc::during("--by container,comm", || drop(sh(run)))
}

#[test]
fn podman_with_crun() {
    let _pmu = Pmu::load(Model::Amd);
    make_root();
    let podman = "podman --storage-driver vfs --cgroup-manager cgroupfs --events-backend none";
    let report = sample(&format!(
        "{podman} run --rm --name brief --network none --device /dev/simpmu --ulimit host --rootfs /tmp/root {JOB}"
    ));
    assert_eq!(report.listing(&["container", "comm", "samples"]), ["brief busybox 3"]);
    assert_eq!(report.rows()[0]["container_id"].as_str().unwrap().len(), 64);
}

#[test]
fn containerd_and_docker_with_runc() {
    let _pmu = Pmu::load(Model::Amd);
    make_root();
    sh(
        r#"mkdir -p /etc/containerd; printf 'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri"]\n' > /etc/containerd/config.toml"#,
    );
    let _containerd =
        Daemon::start("containerd", || succeeds("test -S /run/containerd/containerd.sock"));
    let run = |options: &str| sample(&format!("ctr {options} {JOB}"));
    let report = run("run --rm --device /dev/simpmu --rootfs /tmp/root task");
    assert_eq!(report.listing(&["container", "samples"]), ["task 3"]);

    // As its CRI plugin would start one.
    let id = "ab".repeat(32);
    let annotations =
        [("container-name", "app"), ("sandbox-name", "checkout"), ("sandbox-namespace", "shop")];
    let annotations = annotations
        .map(|(key, value)| format!("--annotation io.kubernetes.cri.{key}={value}"))
        .join(" ");
    let cgroup = format!("/kubepods/pod{}/{id}", "1".repeat(32));
    let report = run(&format!(
        "-n k8s.io run --rm --device /dev/simpmu --cgroup {cgroup} {annotations} --rootfs /tmp/root {id}"
    ));
    assert_eq!(
        report.listing(&["namespace", "pod", "container", "samples"]),
        ["shop checkout app 3"]
    );

    let dockerd = "dockerd --containerd /run/containerd/containerd.sock -s vfs --bridge none --iptables=false --ip-forward=false --ip-masq=false";
    let _dockerd = Daemon::start(dockerd, || succeeds("docker version"));
    sh("tar -C /tmp/root -c . | docker import - local");
    let report = sample(&format!(
        "docker run --rm --name web --network none --device /dev/simpmu local {JOB}"
    ));
    assert_eq!(report.listing(&["container", "samples"]), ["web 3"]);
}
