use std::{
    rc::Rc,
    time::{Duration, Instant},
};

use memsrc_common::{Level, Op, sample::Sample};

use super::*;
use crate::{
    profile::{Cgroup, Container, Names, Owner, Pod, Profile, Sink, Source},
    views::tests::{add, run},
};

const GRACE: Duration = Duration::from_mins(5);

struct Exporter {
    metrics: Metrics,
    now: Instant,
    alive: Vec<Rc<Cgroup>>,
}

impl Exporter {
    fn new(source: Source, most_cgroups: usize, histograms_by_cgroup: bool) -> Self {
        let retention = Retention { most_cgroups, grace: GRACE, histograms_by_cgroup };
        Self {
            metrics: Metrics::new(run(source).sampling, retention),
            now: Instant::now(),
            alive: Vec::new(),
        }
    }

    fn cgroup(&mut self, path: &str) -> Rc<Cgroup> {
        let cgroup = Cgroup::new(fastrand::u64(..), Some(path.into()));
        self.alive.push(cgroup.clone());
        cgroup
    }

    fn update(&mut self, after: Duration, samples: &Profile) -> String {
        self.now += after;
        let alive = |id| self.alive.iter().find(|cgroup| cgroup.id == id).map(Rc::as_ref);
        self.metrics.update(samples, Status::default(), self.now, alive);
        String::from_utf8(self.metrics.render(Encoding::Plain).unwrap().into()).unwrap()
    }

    /// The series of faults after each of `cgroups` has taken one.
    fn faults(&mut self, after: Duration, cgroups: &[&Rc<Cgroup>]) -> Vec<String> {
        let mut samples = Profile::default();
        for cgroup in cgroups {
            add(&mut samples, owner(cgroup), &[(1, Op::Fault, Level::Dram, 0)]);
        }
        let text = self.update(after, &samples);
        let series =
            text.lines().filter_map(|line| line.strip_prefix("memsrc_faults_total{cgroup="));
        series.map(|line| line.replace(r#",level="dram"}"#, "").replace('"', "")).collect()
    }
}

fn owner(cgroup: &Rc<Cgroup>) -> Owner {
    Owner { cgroup: Some(cgroup.clone()), ..Owner::default() }
}

fn container(name: Option<&str>) -> Rc<Container> {
    Container { name: name.map(Into::into), id: Some("abc".into()), is_unit: false }.into()
}

#[test]
fn every_metric() {
    let mut exporter = Exporter::new(Source::Ibs, 10, false);
    let cgroup = exporter.cgroup("/kubepods/\"x\"\\\n\x1b");
    let pod =
        Pod { namespace: Some("shop".into()), name: Some("checkout".into()), uid: String::new() };
    cgroup.names.replace(Names { container: Some(container(Some("app"))), pod: Some(pod.into()) });
    let mut samples = Profile::default();
    add(
        &mut samples,
        owner(&cgroup),
        &[(7, Op::Load, Level::PeerCache, 180), (2, Op::Store, Level::L1, 0)],
    );
    insta::assert_snapshot!(
        exporter.update(Duration::ZERO, &samples).replace(env!("CARGO_PKG_VERSION"), "VERSION")
    );
}

#[test]
fn histograms_by_cgroup_replace_the_machines() {
    let mut exporter = Exporter::new(Source::Ibs, 10, true);
    let mut samples = Profile::default();
    add(&mut samples, owner(&exporter.cgroup("/a")), &[(3, Op::Load, Level::Dram, 200)]);
    let text = exporter.update(Duration::ZERO, &samples);
    let counts: Vec<_> = text.lines().filter(|line| line.contains("cycles_count")).collect();
    assert_eq!(counts, [r#"memsrc_load_latency_cycles_count{cgroup="/a",level="dram"} 3"#]);
}

#[test]
fn the_cap_folds_into_other_until_a_dead_cgroup_has_had_its_grace() {
    let mut exporter = Exporter::new(Source::Faults, 2, false);
    let [idle, dying, late] = ["/idle", "/dying", "/late"].map(|path| exporter.cgroup(path));
    let second = Duration::from_secs(1);
    assert_eq!(
        exporter.faults(second, &[&idle, &dying, &late]),
        ["/dying 1.0", "/idle 1.0", "other 1.0"]
    );
    exporter.alive.remove(1);
    assert_eq!(exporter.faults(60 * second, &[&late]), ["/dying 1.0", "/idle 1.0", "other 2.0"]);
    assert_eq!(exporter.faults(second, &[]), ["/idle 1.0", "other 2.0"]);
    assert_eq!(exporter.faults(second, &[&late]), ["/idle 1.0", "/late 1.0", "other 2.0"]);
}

#[test]
fn a_series_neither_goes_back_nor_goes_unscraped() {
    let mut exporter = Exporter::new(Source::Faults, 10, false);
    let job = exporter.cgroup("/job");
    exporter.alive.clear();
    exporter.faults(Duration::ZERO, &[&job, &job]);
    assert_eq!(exporter.faults(2 * GRACE, &[&job]), ["/job 3.0"]);
    let mut samples = Profile::default();
    add(&mut samples, owner(&job), &[(1, Op::Fault, Level::Dram, 0)]);
    exporter.metrics.update(&samples, Status::default(), exporter.now, |_| None);
    assert_eq!(exporter.faults(2 * GRACE, &[]), ["/job 4.0"]);
    assert!(exporter.faults(Duration::ZERO, &[]).is_empty());
}

#[test]
fn a_restart_continues_a_series_and_a_late_name_starts_another() {
    let mut exporter = Exporter::new(Source::Faults, 10, false);
    let first = exporter.cgroup("/a");
    exporter.faults(Duration::ZERO, &[&first]);
    exporter.alive.clear();
    let second = exporter.cgroup("/a");
    assert_eq!(exporter.faults(GRACE, &[&second]), ["/a 2.0"]);
    second.names.borrow_mut().container = Some(container(Some("web")));
    assert_eq!(exporter.faults(GRACE, &[&second]), ["/a 2.0", "/a,container=web 1.0"]);
    assert_eq!(exporter.faults(GRACE, &[]), ["/a,container=web 1.0"]);
}

#[test]
fn counters_go_past_64_bits() {
    let mut exporter = Exporter::new(Source::Faults, 10, false);
    let mut samples = Profile::default();
    let sample = Sample::fault(Level::Dram, 1 << 63);
    samples.tally_mut(None).add(sample.class(), &sample.amounts().counters());
    for _ in 0..4 {
        exporter.update(Duration::ZERO, &samples);
    }
    assert_eq!(
        exporter.faults(Duration::ZERO, &[])[0].split(' ').nth(1).unwrap().parse(),
        Ok(2_f64.powi(65))
    );
}

#[test]
fn gzip_only_when_it_is_accepted() {
    for (offer, gzip) in
        [("gzip", true), ("br, GZIP ; q=0.5", true), ("gzip;q=0.0", false), ("identity", false)]
    {
        let headers =
            [(hyper::header::ACCEPT_ENCODING, offer.parse().unwrap())].into_iter().collect();
        assert_eq!(http::encoding(&headers) == Encoding::Gzip, gzip, "{offer}");
    }
}
