//! Costs of the exporter on this machine, with page faults as its source.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use testbed::{
    cgroups::Tree,
    exporter::{Exporter, Scrape, request},
    run,
    workload::{self, Workload, faults_so_far},
};

use crate::{
    crowd::Crowd,
    measure::{compare, cpu_ms, memory_mb, state},
};

const SCRAPE_INTERVAL: Duration = Duration::from_secs(15);
const SCRAPES: u32 = 4;

pub fn steady() {
    for (cgroups, cpu_target) in [(100, 0.1), (1000, 0.5)] {
        let _crowd = Crowd::gather(cgroups);
        let exporter = Exporter::start("--source faults");
        let pid = exporter.process.pid();
        sleep(Duration::from_secs(2));
        assert!(exporter.scrape().count("memsrc_cgroups", "") >= cgroups as u64);
        let (before, start) = (cpu_ms(pid), Instant::now());
        let scrape = |_| {
            sleep(SCRAPE_INTERVAL);
            let start = Instant::now();
            let (_, body) =
                request(&exporter.address, "GET /metrics HTTP/1.1\r\nAccept-Encoding: gzip")
                    .unwrap();
            (start.elapsed(), body.len())
        };
        let (slowest, bytes) = (0..SCRAPES).map(scrape).max().unwrap();
        let percent = (cpu_ms(pid) - before) / start.elapsed().as_secs_f64() / 10.0;
        state(
            &format!("serve with {cgroups} cgroups: CPU, % of one core"),
            percent,
            Some(cpu_target),
        );
        if cgroups == 1000 {
            state("its peak RSS, MB", memory_mb(pid, "VmHWM"), Some(40.0));
            state("its slowest scrape, ms", slowest.as_secs_f64() * 1e3, Some(50.0));
            state("that scrape with gzip, MB", bytes as f64 / 1e6, Some(1.0));
        }
    }
}

/// A million processes in ten thousand cgroups, a hundred in each, one after another.
pub fn soak() {
    let tree = Tree::new();
    let churn = format!(
        "repeat=10000 [ migrate={} repeat=100 [ fork [ touch=1 ] ] ]",
        tree.folder("job-%.scope")
    );
    let mut driver = Workload::start(&format!("cgroup={} pause {churn} pause", tree.make("start")));
    driver.line();
    let exporter =
        Exporter::start(&format!("--source faults --grace 10s --cgroup {}", tree.path("")));
    let (pid, before) = (driver.pid(), faults_so_far(driver.pid()));
    // The last value of every series that ever was, as Prometheus would have it.
    let (mut seen, mut memory) = (Scrape::default(), Vec::new());
    driver.resume();
    std::thread::scope(|scope| {
        let driving = scope.spawn(|| driver.line());
        loop {
            let finished = driving.is_finished();
            sleep(Duration::from_secs(2));
            for (series, value) in exporter.scrape().0 {
                let counts = series.contains("_total");
                assert!(
                    seen.0.insert(series, value).is_none_or(|earlier| !counts || earlier <= value)
                );
            }
            memory.push(memory_mb(exporter.process.pid(), "VmRSS"));
            if finished {
                break;
            }
        }
    });
    let (counted, expected) = (seen.count("memsrc_faults_total", ""), faults_so_far(pid) - before);
    assert_eq!((counted, seen.count("memsrc_unattributed", "")), (expected, 0));
    compare(
        "soak of 1,000,000 processes in 10,000 cgroups: faults",
        counted as f64,
        ("the kernel", expected as f64),
        None,
    );
    state("its RSS after a quarter, MB", memory[memory.len() / 4], None);
    state("its RSS at the end, MB", memory[memory.len() - 1], None);
}

pub fn slowdown() {
    const PAIRS: usize = 12;
    for (name, steps) in [
        ("chasing pointers through 256 MB", "cpu=0 chase=256"),
        ("taking nothing but page faults", "cpu=0 time [ touch=500000 ]"),
    ] {
        let time = || run(&mut workload::command(steps)).trim().parse::<f64>().unwrap();
        let pair = |_| {
            let alone = time();
            let _exporter = Exporter::start("--source faults");
            (time() / alone - 1.0) * 100.0
        };
        let percents: Vec<_> = (0..PAIRS).map(pair).collect();
        let mean = percents.iter().sum::<f64>() / PAIRS as f64;
        let variance = percents.iter().map(|percent| (percent - mean).powi(2)).sum::<f64>()
            / (PAIRS - 1) as f64;
        println!(
            "| slowdown under serve when {name}, % | {mean:.1} ± {:.1} | | | |",
            2.0 * (variance / PAIRS as f64).sqrt()
        );
    }
}
