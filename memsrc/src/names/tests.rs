//! Trees and state folders as each runtime lays them out.

use proptest::prelude::*;

use super::*;
use crate::{error::Kind, host::fake::FakeHost, profile::Selector};

const ID: &str = "3959d7abfbd0221e5043fccbcb8040e9a1a4e6518dad483b7a33a131885e0283";
const UID: &str = "81e09ae0-12ec-4ec5-94b8-51cda7906370";
const TREE: &str = "sys/fs/cgroup";

fn expand(text: &str) -> String {
    let id2 = ID.replace("3959d7", "395abc");
    text.replace("$ID2", &id2)
        .replace("$ID", ID)
        .replace("$UID", UID)
        .replace("$U_D", &UID.replace('-', "_"))
}

fn machine(cgroups: &[&str], files: &[(&str, &str)]) -> FakeHost {
    let host = FakeHost::amd().file(
        "proc/self/mountinfo",
        "30 24 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw",
    );
    let host = cgroups.iter().fold(host, |host, cgroup| {
        host.file(&expand(&format!("{TREE}{cgroup}/cgroup.procs")), "7")
    });
    files.iter().fold(host, |host, (path, text)| host.file(&expand(path), &expand(text)))
}

fn read(host: &Host) -> Cgroups {
    Cgroups::read(host, &host.path("")).unwrap()
}

/// `namespace/pod container` for the cgroup at `path`.
fn names_of(cgroups: &Cgroups, path: &str) -> String {
    let cgroup = cgroups.live().find(|cgroup| cgroup.path == Some(expand(path))).unwrap();
    let names = cgroup.names.borrow();
    let (pod, container) =
        (names.pod.as_ref().map(|pod| pod.full_name()), names.container.as_ref());
    format!("{} {}", pod.unwrap_or_default(), container.map_or("", |container| container.name()))
        .trim()
        .into()
}

#[track_caller]
fn assert_named(paths: &[&str], files: &[(&str, &str)], expected: &str) {
    for path in paths {
        assert_eq!(names_of(&read(&machine(&[path], files)), path), expected, "{path}");
    }
}

const DOCKER: &str = r#"{"ID":"$ID","Name":"/web","Config":{"Labels":null}}"#;
const PODMAN: &str = r#"[{"id":"$ID2"},{"id":"$ID","names":["web"]}]"#;
const CONTAINERD: &str = r#"{"annotations":{"io.kubernetes.cri.container-name":"app",
    "io.kubernetes.cri.sandbox-name":"checkout","io.kubernetes.cri.sandbox-namespace":"shop"}}"#;
const KUBELET_LABELS: &str = r#"{"io.kubernetes.container.name":"app",
    "io.kubernetes.pod.name":"checkout","io.kubernetes.pod.namespace":"shop"}"#;
const POD_PATHS: [&str; 7] = [
    "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod$U_D.slice/cri-containerd-$ID.scope",
    "/kubepods.slice/kubepods-pod$U_D.slice/crio-$ID.scope/container",
    "/kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod$U_D.slice/docker-$ID.scope",
    "/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-pod$U_D.slice/cri-containerd-$ID.scope",
    "/kubepods/burstable/pod$UID/$ID",
    "/kubepods/pod$UID/crio-$ID",
    "/system.slice/containerd.service/kubepods-burstable-pod$U_D.slice:cri-containerd:$ID",
];

#[test]
fn docker() {
    let paths =
        ["/system.slice/docker-$ID.scope", "/docker/$ID", "/docker/$ID/system.slice/cron.service"];
    assert_named(&paths, &[("var/lib/docker/containers/$ID/config.v2.json", DOCKER)], "web");
    let moved = [
        ("etc/docker/daemon.json", r#"{"data-root":"/srv/d"}"#),
        ("srv/d/containers/$ID/config.v2.json", DOCKER),
    ];
    assert_named(&paths, &moved, "web");
    assert_named(&paths, &[], "3959d7abfbd0");
}

#[test]
fn podman_as_root_and_rootless() {
    let paths = [
        "/machine.slice/libpod-$ID.scope/container",
        "/libpod_parent/libpod-$ID",
        "/web.service/libpod-payload-$ID",
    ];
    assert_named(
        &paths,
        &[("var/lib/containers/storage/overlay-containers/containers.json", PODMAN)],
        "web",
    );
    assert_named(
        &paths,
        &[("var/lib/containers/storage/vfs-containers/volatile-containers.json", PODMAN)],
        "web",
    );
    let rootless = [
        ("etc/passwd", "root:x:0:0::/root:/bin/sh\ndev:x:1000:1000::/home/dev:/bin/sh"),
        ("home/dev/.local/share/containers/storage/overlay-containers/containers.json", PODMAN),
    ];
    assert_named(
        &["/user.slice/user-1000.slice/user@1000.service/user.slice/libpod-$ID.scope"],
        &rootless,
        "web",
    );
}

#[test]
fn kubernetes_from_each_runtime_and_from_the_logs_alone() {
    let crio = format!(r#"{{"annotations":{KUBELET_LABELS}}}"#);
    let docker =
        format!(r#"{{"Name":"/k8s_app_checkout","Config":{{"Labels":{KUBELET_LABELS}}}}}"#);
    for file in [
        ("run/containerd/io.containerd.runtime.v2.task/k8s.io/$ID/config.json", CONTAINERD),
        ("run/k3s/containerd/io.containerd.runtime.v2.task/k8s.io/$ID/config.json", CONTAINERD),
        ("run/containers/storage/overlay-containers/$ID/userdata/config.json", &crio),
        ("var/lib/docker/containers/$ID/config.v2.json", &docker),
        ("var/log/containers/checkout_shop_app-$ID.log", ""),
    ] {
        assert_named(&POD_PATHS, &[file], "shop/checkout app");
    }
    assert_named(
        &POD_PATHS[..6],
        &[("var/log/pods/shop_checkout_$UID/app/0.log", "")],
        "shop/checkout 3959d7abfbd0",
    );
    assert_named(&POD_PATHS[..6], &[], "81e09ae0 3959d7abfbd0");
}

#[test]
fn kind_from_outside_its_node() {
    let path = format!("/system.slice/docker-$ID2.scope{}", POD_PATHS[3]);
    let host = machine(
        &[&path, "/system.slice/docker-$ID2.scope/init.scope"],
        &[("proc/7/root/var/log/containers/checkout_shop_app-$ID.log", "")],
    );
    assert_eq!(names_of(&read(&host), &path), "shop/checkout app");
}

#[test]
fn lxc_units_and_bare_containerd() {
    assert_named(
        &["/lxc.payload.web/system.slice/cron.service", "/lxc/web", "/lxc.payload/web"],
        &[],
        "web",
    );
    assert_named(&["/system.slice/postgresql@15.service/worker"], &[], "postgresql@15.service");
    assert_named(
        &["/user.slice/user-1000.slice/user@1000.service/app.slice/editor.scope"],
        &[],
        "editor.scope",
    );
    assert_named(
        &["/machine.slice/libpod-conmon-$ID.scope"],
        &[],
        &expand("libpod-conmon-$ID.scope"),
    );
    let task = [("run/containerd/io.containerd.runtime.v2.task/default/web/config.json", "{}")];
    assert_named(&["/default/web"], &task, "web");
    assert_named(&["/default/other", "/system.slice", "/"], &task, "");
}

#[test]
fn a_pipe_or_a_link_out_of_the_root_is_not_read() {
    let host =
        machine(&["/docker/$ID", "/docker/$ID2"], &[("secret", DOCKER), ("host/etc/hostname", "")]);
    let config = |id| expand(&format!("host/var/lib/docker/containers/{id}/config.v2.json"));
    let secret = host.path("secret");
    let host = host
        .link(&config("$ID"), secret.to_str().unwrap())
        .file(&config("$ID2"), "")
        .without(&config("$ID2"));
    rustix::fs::mkfifoat(rustix::fs::CWD, host.path(config("$ID2")), rustix::fs::Mode::RWXU)
        .unwrap();
    let cgroups = Cgroups::read(&host, &host.path("host")).unwrap();
    assert_eq!(
        ["/docker/$ID", "/docker/$ID2"].map(|path| names_of(&cgroups, path)),
        ["3959d7abfbd0", "395abcabfbd0"]
    );
}

#[test]
fn a_name_may_come_late_and_outlives_its_cgroup() {
    let host = machine(&["/docker"], &[]);
    let mut cgroups = read(&host);
    let mut change = CgroupChange {
        id: 1 << 40,
        parent: host.path(TREE).join("docker").metadata().unwrap().ino(),
        name: [0; 256],
    };
    change.name[..64].copy_from_slice(ID.as_bytes());
    cgroups.apply(&change);
    cgroups.look_up_names();
    let sampled = cgroups.get(change.id);
    let _host = host.file(&expand("var/lib/docker/containers/$ID/config.v2.json"), DOCKER);
    cgroups.look_up_names();
    cgroups.apply(&CgroupChange { parent: CgroupChange::REMOVED, ..change });
    (0..=DRAINS_AFTER_REMOVAL).for_each(|_| cgroups.drained());
    assert_eq!(cgroups.get(change.id).path, None);
    assert_eq!(sampled.names.borrow().container.as_ref().unwrap().name(), "web");
}

#[test]
fn mount_tables() {
    let find = |table| Mounts::find(&FakeHost::amd().file("proc/self/mountinfo", table));
    let v1 = "31 30 0:27 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct";
    assert!(find(v1).unwrap_err().cause.contains("only cgroup v1"));
    let hybrid = format!("{v1}\n32 30 0:28 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw");
    let mounts = find(&hybrid).unwrap();
    assert!(
        mounts.unified.folder.ends_with("unified")
            && mounts.cpu.unwrap().folder.ends_with("cpu,cpuacct")
    );
    let contained = "1 0 0:26 / /sys/fs/cgroup ro - cgroup2 cgroup rw\n2 0 0:26 /../.. /the\\040host ro - cgroup2 cgroup rw";
    let unified = find(contained).unwrap().unified;
    assert!(unified.folder.ends_with("the host") && unified.cgroup == "/");
}

#[test]
fn selectors() {
    let other_pod = format!("/kubepods/pod{}/$ID2", "a".repeat(32));
    let host = machine(
        &[
            POD_PATHS[4],
            "/kubepods/burstable/pod$UID/$ID/inner",
            &other_pod,
            "/system.slice/cron.service",
        ],
        &[
            ("var/log/pods/shop_checkout_$UID/app/0.log", ""),
            ("var/log/containers/checkout_shop_app-$ID.log", ""),
            ("var/log/containers/checkout_test_app-$ID2.log", ""),
        ],
    );
    let cgroups = read(&host);
    let roots = |selector: Selector| {
        let roots = cgroups.roots(&[cgroups.select(&selector)?]);
        Ok(roots.iter().map(|root| root.path.clone().unwrap()).collect::<Vec<_>>().join(" "))
    };
    let container = |name: &str| roots(Selector::Container(name.into()));
    for name in ["shop/checkout/app", "SHOP/Checkout/app", "3959", "containerd://3959D7"] {
        assert_eq!(container(name), Ok(expand(POD_PATHS[4])), "{name}");
    }
    assert_eq!(
        roots(Selector::Pod("shop/checkout".into())),
        Ok(expand("/kubepods/burstable/pod$UID"))
    );
    let folder = host.path("sys/fs/cgroup/system.slice/cron.service/").display().to_string();
    for path in [
        "0::/system.slice/cron.service",
        "system.slice//cron.service",
        "/../../cron.service",
        &folder,
    ] {
        assert_eq!(roots(Selector::Cgroup(path.into())), container("cron"), "{path}");
    }
    for (refused, kind) in [
        (container("app"), Kind::Usage),
        (container("395"), Kind::Usage),
        (roots(Selector::Pod("checkout".into())), Kind::Usage),
        (container("nope"), Kind::Failed),
    ] {
        let error: crate::error::Error = refused.unwrap_err();
        let remedy = error.remedy.unwrap();
        assert!(
            error.kind == kind
                && remedy.contains("shop/checkout")
                && remedy.contains("test/checkout"),
            "{remedy}"
        );
    }
}

#[test]
fn throttling_above_a_cgroup_counts() {
    let stat = format!("{TREE}/pod/cpu.stat");
    let host = machine(&["/pod/app"], &[(&stat, "usage_usec 1\nnr_periods 100\nnr_throttled 90")]);
    let mut throttling = read(&host).throttling();
    assert_eq!(throttling.share("/pod/app", false), None);
    let mut host = host;
    for (counters, last, whole) in [
        ("nr_periods 110\nnr_throttled 95", 0.5, 0.5),
        ("nr_periods 120\nnr_throttled 95", 0.0, 0.25),
    ] {
        host = host.file(&stat, counters);
        throttling.tick();
        assert_eq!(
            [false, true].map(|whole| throttling.share("/pod/app", whole)),
            [Some(last), Some(whole)]
        );
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn roles_are_prefixes_of_any_path(path in "(/(kubepods|lxc|pod|docker-|é|:|\\.scope|\\.slice|[a-f0-9]{32}){0,4}){0,5}") {
        for (_, cgroup) in layout::roles(&path) {
            prop_assert!(Path::new(&path).starts_with(cgroup));
        }
    }
}

#[test]
fn a_scope_by_id_survives_a_late_name_which_comes_before_the_containers() {
    let host = machine(&[POD_PATHS[4]], &[]);
    let mut cgroups = read(&host);
    let selectors = [Selector::Pod("81e09ae0".into()), Selector::Container(ID[..12].into())];
    let targets = selectors.map(|selector| cgroups.select(&selector).unwrap());
    let _host = host.file(&expand("var/log/pods/shop_checkout_$UID/app"), "");
    cgroups.look_up_names();
    assert_eq!(names_of(&cgroups, POD_PATHS[4]), "shop/checkout 3959d7abfbd0");
    assert!(targets.into_iter().all(|target| cgroups.roots(&[target]).len() == 1));
}

#[test]
fn two_containers_of_one_name_are_told_apart_by_id() {
    let files = [
        ("var/lib/docker/containers/$ID/config.v2.json", DOCKER),
        ("var/lib/docker/containers/$ID2/config.v2.json", DOCKER),
    ];
    let host = machine(&["/docker/$ID", "/docker/$ID2"], &files);
    let cgroups = read(&host);
    let select = |name: &str| cgroups.select(&Selector::Container(name.into()));
    assert!(select("web").unwrap_err().remedy.unwrap().contains("web  395abcabfbd0"));
    assert_eq!(cgroups.roots(&[select("395a").unwrap()]).len(), 1);
}
