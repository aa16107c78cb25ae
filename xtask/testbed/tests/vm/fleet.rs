//! The files in `memsrc/packaging`, under Debian's Prometheus and systemd.

use std::{fs, process::Command};

use serde_json::Value;
use testbed::{
    cgroups::Tree,
    daemon::{Daemon, succeeds},
    eventually,
    exporter::{Exporter, Scrape, get},
    memsrc::items,
    pmu::{AMD, Model, Pmu, inject, mix, records},
    run, sh, workload,
};

use crate::{containers::container, loads, serving::SAMPLES};

macro_rules! packaged {
    ($name:literal) => {
        include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/../../memsrc/packaging/", $name))
    };
}

const PROMETHEUS: &str = "127.0.0.1:9090";

fn api(path: &str) -> Value {
    let (status, body) = get(PROMETHEUS, &format!("/api/v1/{path}")).unwrap();
    assert_eq!(status, 200, "{path}: {body}");
    serde_json::from_str::<Value>(&body).unwrap()["data"].take()
}

/// The values of the series that a query returns.
fn query(promql: &str) -> Vec<f64> {
    let escaped = promql.bytes().map(|byte| format!("%{byte:02x}")).collect::<Vec<_>>().concat();
    let result = api(&format!("query?query={escaped}"));
    items(&result["result"])
        .iter()
        .map(|series| series["value"][1].as_str().unwrap().parse().unwrap())
        .collect()
}

#[test]
fn prometheus_gets_the_known_counts_and_answers_every_panel_and_rule() {
    let (_pmu, tree) = (Pmu::load(Model::Amd), Tree::new());
    let (hardware, faults) = (Exporter::start(""), Exporter::start("--source faults"));
    let accesses = mix(AMD, 2000, 3);
    let steps = format!(
        "cgroup={} {}",
        container(&tree, "checkout", "app", 'a'),
        inject(&records(&accesses))
    );
    workload::run(&steps);
    for exporter in [&hardware, &faults] {
        assert_eq!(
            sh(&format!("wget -qO- {}/metrics | promtool check metrics 2>&1", exporter.address)),
            ""
        );
    }

    fs::write("/tmp/alerts.yaml", packaged!("alerts.yaml")).unwrap();
    let config = format!(
        "global: {{ scrape_interval: 1s, evaluation_interval: 2s }}\nrule_files: [alerts.yaml]\n\
         scrape_configs: [{{ job_name: memsrc, static_configs: [{{ targets: ['{}', '{}'] }}] }}]",
        hardware.address, faults.address
    );
    fs::write("/tmp/prometheus.yaml", config).unwrap();
    let start = format!(
        "prometheus --config.file /tmp/prometheus.yaml --storage.tsdb.path /tmp/tsdb --web.listen-address {PROMETHEUS}"
    );
    let _prometheus = Daemon::start(&start, || {
        get(PROMETHEUS, "/-/ready").is_some_and(|(status, _)| status == 200)
    });
    let dram = accesses.iter().filter(|(kind, _)| kind.level == "dram").count() as f64;
    let counted = |rounds: f64| {
        query(
            r#"memsrc_samples_total{namespace="shop",pod="checkout",container="app",op="load",level="dram"}"#,
        ) == [rounds * dram]
    };
    eventually(|| counted(1.0));
    // Rates need a rise.
    workload::run(&steps);
    eventually(|| counted(2.0));

    let dashboard: Value = serde_json::from_str(packaged!("dashboard.json")).unwrap();
    for target in items(&dashboard["panels"]).iter().flat_map(|panel| items(&panel["targets"])) {
        let promql = target["expr"]
            .as_str()
            .unwrap()
            .replace("$instance", ".*")
            .replace("$__rate_interval", "5m");
        eventually(|| query(&promql).iter().any(|value| value.is_finite()));
    }
    eventually(|| {
        items(&api("rules")["groups"][0]["rules"])
            .iter()
            .filter(|rule| rule["health"] == "ok")
            .count()
            == 4
    });
}

#[test]
fn each_alert_fires_on_its_rise_and_not_below_its_floor() {
    fs::write("/tmp/alerts.yaml", packaged!("alerts.yaml")).unwrap();
    fs::write("/tmp/alerts-test.yaml", include_str!("alerts-test.yaml")).unwrap();
    assert!(sh("promtool test rules /tmp/alerts-test.yaml >&2; echo passed").contains("passed"));
}

#[test]
fn the_unit_is_hardened_and_samples_under_systemd() {
    let (_pmu, tree) = (Pmu::load(Model::SapphireRapids), Tree::new());
    sh("mkdir -p /etc/systemd/system /etc/default; cp $MEMSRC_BIN/memsrc /usr/bin/; echo MEMSRC_LISTEN=9999 > /etc/default/memsrc
        cd /etc/systemd/system; for target in sysinit basic network multi-user; do printf '[Unit]\\nDefaultDependencies=no\\n' > $target.target; done");
    sh("echo memsrc:x:990:990::/:/bin/false >> /etc/passwd; echo memsrc:x:990: >> /etc/group");
    let unit = "/etc/systemd/system/memsrc.service";
    fs::write(unit, packaged!("memsrc.service")).unwrap();
    assert_eq!(sh(&format!("systemd-analyze verify --man=no {unit} 2>&1")), "");
    run(Command::new("systemd-analyze").args([
        "security",
        "--offline=true",
        "--threshold=30",
        unit,
    ]));

    // As the first process of a PID namespace, and with the guest's default paranoia of 3.
    let own = tree.make("systemd");
    let start = format!(
        "workload cgroup={own} exec=/usr/bin/unshare -mpf --mount-proc --kill-child env container=test /lib/systemd/systemd --log-target=null --show-status=no --unit=memsrc.service"
    );
    let _systemd = Daemon::start(&start, || {
        get("127.0.0.1:9999", "/healthz").is_some_and(|(status, _)| status == 200)
    });
    assert!(succeeds("grep -E '^Uid:.[1-9]' /proc/$(pidof memsrc)/status"));
    let id = "9".repeat(64);
    sh(&format!(
        r#"umask 077; mkdir -p /var/lib/docker/containers/{id}; echo '{{"Name":"/secret","Config":{{}}}}' > /var/lib/docker/containers/{id}/config.v2.json"#
    ));
    workload::run(&format!("cgroup={} {}", tree.make(&id), loads(5)));
    eventually(|| Scrape::of("127.0.0.1:9999").count(SAMPLES, r#"container="secret""#) == 5);
}
