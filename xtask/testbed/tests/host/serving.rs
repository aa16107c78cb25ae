//! The exporter's options, privileges and bounds.

use std::{io::Read, net::TcpStream, time::Duration};

use rustix::process::Signal;
use testbed::{
    cgroups::{Tree, remove},
    eventually,
    exporter::{Exporter, get, request},
    memsrc::{command, refusal},
    workload,
};

const FAULTS: &str = "memsrc_faults_total";

#[test]
fn options_come_from_the_environment_and_sigterm_ends_it_as_done() {
    let settings = [
        ("MEMSRC_SOURCE", " Faults"),
        ("MEMSRC_LISTEN", "localhost:0"),
        ("MEMSRC_PERIOD", "7"),
        ("MEMSRC_GRACE", ""),
        ("MEMSRC_ALL_USER", "1"),
        ("MEMSRC_ALL_KERNEL", "False"),
    ];
    let exporter = Exporter::of(command("serve -v").envs(settings));
    assert!(exporter.address.starts_with("127.0.0.1:"));
    assert_eq!(exporter.scrape().count("memsrc_info", r#"period="7""#), 1);
    assert!(
        refusal(&mut command(&format!("serve --listen {}", exporter.address)), 1)
            .contains("--listen")
    );
    exporter.process.end(Signal::TERM);
}

#[test]
fn a_dead_cgroup_is_scraped_and_then_expires() {
    let (tree, exporter) = (Tree::new(), Exporter::start("--source faults --grace 2s"));
    let brief = tree.make("brief.service");
    workload::run(&format!("cgroup={brief} touch=1000"));
    remove(brief.as_ref());
    let faults = || exporter.scrape().count(FAULTS, r#"container="brief.service""#);
    assert!((1000..1100).contains(&faults()));
    eventually(|| faults() == 0);
}

#[test]
fn it_keeps_only_the_capabilities_that_it_needs() {
    let exporter = Exporter::start("--source faults");
    let status =
        std::fs::read_to_string(format!("/proc/{}/status", exporter.process.pid())).unwrap();
    let paranoia: i32 = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid")
        .unwrap()
        .trim()
        .parse()
        .unwrap();
    let expected = if paranoia > 2 { "000000c000200004" } else { "000000c000000004" };
    assert!(
        status.contains(&format!("CapPrm:\t{expected}")) && status.contains("NoNewPrivs:\t1"),
        "{status}"
    );
}

#[test]
fn idle_clients_shut_nobody_out_and_are_dropped() {
    let exporter = Exporter::start("--source faults");
    let mut idle: Vec<_> =
        (0..100).map(|_| TcpStream::connect(&exporter.address).unwrap()).collect();
    assert_eq!(exporter.health(), 200);
    let sockets =
        std::fs::read_dir(format!("/proc/{}/fd", exporter.process.pid())).unwrap().flatten();
    let sockets = sockets.filter(|fd| {
        fd.path().read_link().is_ok_and(|target| target.to_string_lossy().starts_with("socket"))
    });
    assert!(sockets.count() < 45);
    let newest = idle.last_mut().unwrap();
    newest.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
    newest.read_to_end(&mut Vec::new()).unwrap();
}

#[test]
fn other_requests_are_refused() {
    let exporter = Exporter::start("--source faults");
    let status = |head: &str| request(&exporter.address, head).unwrap().0;
    assert_eq!(get(&exporter.address, "/").unwrap().0, 404);
    assert_eq!(status("POST /metrics HTTP/1.1\r\nContent-Length: 99999999999"), 405);
    assert_eq!(status(&format!("GET /metrics HTTP/1.1\r\nCookie: {}", "x".repeat(20_000))), 431);
    assert_eq!(status("\x16\x03\x01 nonsense"), 400);
    assert_eq!(exporter.health(), 200);
}
