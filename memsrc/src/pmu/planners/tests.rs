use super::*;
use crate::{
    host::fake::FakeHost,
    pmu::Program,
    profile::{Mode, Operations},
};

const CPU: &str = "sys/bus/event_source/devices/cpu";

const REQUEST: Request = Request {
    rate: None,
    default_frequency: 4000,
    ldlat: None,
    default_ldlat: 3,
    l3_miss_only: false,
    events: Vec::new(),
    needs_addresses: false,
    operations: Operations::All,
    mode: Mode::Both,
};

fn try_plan(host: &Host, source: Source, request: &Request) -> Result<Plan> {
    Plan::new(host, source, request, &host.online_cpus()?)
}

fn default_plan(host: &Host, source: Source) -> Plan {
    try_plan(host, source, &REQUEST).unwrap()
}

/// The PMU, config, config1, precision and CPUs of each sampled event.
fn events(plan: &Plan) -> Vec<(u32, u64, u64, u8, String)> {
    let row = |group: &crate::pmu::Group| {
        let event = &group.event;
        (event.pmu, event.config[0], event.config[1], event.precise, group.cpus.to_string())
    };
    plan.groups.iter().map(row).collect()
}

#[test]
fn hybrid_opens_each_kind_of_core_on_its_own_cpus() {
    let plan = default_plan(&FakeHost::alder_lake(), Source::Pebs);
    let expected = [
        (10, 0x5d0, 3, 2, "2-3".into()),
        (10, 0x6d0, 0, 2, "2-3".into()),
        (4, 0x1cd, 3, 2, "0-1".into()),
        (4, 0x2cd, 0, 2, "0-1".into()),
    ];
    assert_eq!(events(&plan), expected);
    let leaders: Vec<_> = plan.groups.iter().map(|group| group.leader.as_ref()).collect();
    let [None, None, Some(aux), None] = leaders[..] else { panic!("{leaders:?}") };
    assert_eq!((aux.config[0], aux.precise, aux.rate), (0x8203, 0, None));
    assert!(plan.gaps.is_empty());
}

#[test]
fn type_numbers_are_read_each_time() {
    let host = FakeHost::alder_lake().pmu("cpu_atom", &[("type", "7")]);
    assert_eq!(default_plan(&host, Source::Pebs).groups[0].event.pmu, 7);
}

#[test]
fn garbage_in_one_event_file_costs_only_that_event() {
    for garbage in ["", "(null)", "event=0xzz", "\u{1}\u{2}", "event=0x1ff"] {
        let host = FakeHost::alder_lake().pmu("cpu_atom", &[("events/mem-loads", garbage)]);
        let plan = default_plan(&host, Source::Pebs);
        assert_eq!(plan.groups.len(), 3, "{garbage:?}");
        assert!(plan.gaps[0].starts_with("Loads are not sampled on CPUs 2-3: "), "{:?}", plan.gaps);
    }
}

#[test]
fn cpus_without_a_sampling_pmu_are_named() {
    let host = FakeHost::alder_lake().without(&format!("{CPU}_atom/events/mem-loads"));
    assert!(default_plan(&host, Source::Pebs).gaps[0].contains("on CPUs 2-3"));
}

#[test]
fn the_users_ldlat_replaces_the_alias() {
    let request = Request { ldlat: Some(30), ..REQUEST };
    let plan = try_plan(&FakeHost::skylake(), Source::Pebs, &request).unwrap();
    assert_eq!(plan.groups[0].event.config[1], 30);
}

#[test]
fn transaction_time_is_not_taken_for_store_latency() {
    assert_eq!(default_plan(&FakeHost::skylake(), Source::Pebs).groups[1].event.fields, DATA_SRC);
}

#[test]
fn nehalem_samples_loads_and_says_so() {
    let host = FakeHost::skylake().without(&format!("{CPU}/events/mem-stores"));
    let plan = default_plan(&host, Source::Pebs);
    assert_eq!(plan.groups.len(), 1);
    assert!(plan.gaps[0].contains("cannot sample stores") && !plan.sampling.reported.tlb);
    let stores = Request { operations: Operations::Store, ..REQUEST };
    assert_eq!(try_plan(&host, Source::Pebs, &stores).unwrap_err().kind, Kind::Unsupported);
}

#[test]
fn an_unheard_of_cpu_works_from_sysfs_alone() {
    let host = FakeHost::skylake()
        .file("proc/cpuinfo", "vendor_id : GenuineIntel\ncpu family : 99\nmodel : 1")
        .pmu("cpu", &[("format/umask", "config:8-15,40-47")])
        .pmu("cpu", &[("events/mem-loads", "event=0xe5,umask=0x101,ldlat=3")]);
    assert_eq!(default_plan(&host, Source::Pebs).groups[0].event.config[0], 0x100_0000_01e5);
}

#[test]
fn ibs_counts_operations_unfiltered_and_without_exclude_bits() {
    let request = Request { mode: Mode::User, ..REQUEST };
    let plan = try_plan(&FakeHost::amd(), Source::Ibs, &request).unwrap();
    assert_eq!(events(&plan), [(11, 1 << 19, 0, 0, "0-3".into())]);
    assert_eq!(plan.groups[0].event.mode, Mode::Both);
    assert_eq!(plan.sampling.rate, Some(Rate::Frequency(4000)));
}

#[test]
fn an_ibs_period_is_refused_rather_than_adapted() {
    for (period, remedy) in [(1000, "Use -c 1008."), (16, "Use -c 144.")] {
        let request = Request { rate: Some(Rate::Period(period)), ..REQUEST };
        let error = try_plan(&FakeHost::amd(), Source::Ibs, &request).unwrap_err();
        assert_eq!((error.kind, error.remedy.unwrap().as_str()), (Kind::Usage, remedy));
    }
}

#[test]
fn zen3_reports_no_hitm() {
    for (model, hitm) in [(0x01, false), (0x21, false), (0x50, false), (0x11, true), (0x61, true)] {
        let cpuinfo = format!("vendor_id : AuthenticAMD\ncpu family : 25\nmodel : {model}");
        let host = FakeHost::amd().file("proc/cpuinfo", &cpuinfo);
        assert_eq!(default_plan(&host, Source::Ibs).sampling.reported.hitm, hitm, "{model:#x}");
    }
}

#[test]
fn the_default_frequency_yields_to_the_kernels_limit_and_a_given_one_does_not() {
    let host = FakeHost::amd().file("proc/sys/kernel/perf_event_max_sample_rate", "1000");
    assert_eq!(default_plan(&host, Source::Ibs).sampling.rate, Some(Rate::Frequency(500)));
    let request = Request { rate: Some(Rate::Frequency(1001)), ..REQUEST };
    assert_eq!(try_plan(&host, Source::Ibs, &request).unwrap_err().kind, Kind::Usage);
}

#[test]
fn power_has_wide_events_and_no_precision() {
    let format = [("type", "4"), ("format/event", "config:0-59"), ("format/pmcxsel", "config:0-7")];
    let host = FakeHost::new("", "").pmu("cpu", &format);
    let host = host.pmu("cpu", &[("events/mem_access", "event=0x10401e0")]);
    assert_eq!(default_plan(&host, Source::Power).groups[0].program, Some(Program::Mixed));
    let host = host
        .pmu("cpu", &[("events/mem-loads", "event=0x35340401e0")])
        .pmu("cpu", &[("events/mem-stores", "event=0x353c0401e0")]);
    let expected =
        [(4, 0x35_3404_01e0, 0, 0, "0-3".into()), (4, 0x35_3c04_01e0, 0, 0, "0-3".into())];
    assert_eq!(events(&default_plan(&host, Source::Power)), expected);
}

#[test]
fn a_guest_that_lists_the_events_without_pebs_has_no_source() {
    let host = FakeHost::skylake().pmu("cpu", &[("caps/max_precise", "0")]);
    let error = try_plan(&host, Source::Pebs, &REQUEST).unwrap_err();
    assert_eq!(error.kind, Kind::Unsupported);
}

#[test]
fn what_stores_cannot_report_is_not_zero() {
    let of_stores = |host: &Host, source| {
        let request = Request { operations: Operations::Store, ..REQUEST };
        let reported = try_plan(host, source, &request).unwrap().sampling.reported;
        (reported.hitm, reported.tlb)
    };
    assert_eq!(of_stores(&FakeHost::skylake(), Source::Pebs), (false, false));
    assert_eq!(of_stores(&FakeHost::alder_lake(), Source::Pebs), (true, true));
    // Granite Rapids has no `mem-loads-aux`, and Ivy Bridge's event has the same number.
    for (model, detailed) in [(0xad, true), (0x3e, false)] {
        let host = FakeHost::skylake().pmu("cpu", &[("events/mem-stores", "event=0xcd,umask=0x2")]);
        assert_eq!(
            of_stores(&with_cpu(host, "GenuineIntel", 6, model), Source::Pebs),
            (detailed, detailed)
        );
    }
    assert_eq!(of_stores(&FakeHost::amd(), Source::Ibs), (false, true));
}

fn with_cpu(host: FakeHost, vendor: &str, family: u32, model: u32) -> FakeHost {
    let info = format!(
        "vendor_id : {vendor}\ncpu family : {family}\nmodel : {model}\nflags : perfctr_core"
    );
    host.file("proc/cpuinfo", &info)
}

fn configs(plan: &Plan) -> Vec<u64> {
    plan.groups.iter().map(|group| group.event.config[0]).collect()
}

#[test]
fn the_rarest_fills_share_a_counter_when_that_saves_taking_turns() {
    let zen4 = with_cpu(FakeHost::amd(), "AuthenticAMD", 0x19, 0x11);
    let plan = default_plan(&zen4, Source::Counters);
    assert_eq!(configs(&plan), [0x0143, 0x0243, 0x0843, 0x0443, 0x4043, 0x9043]);
    let watched = zen4.file("proc/sys/kernel/nmi_watchdog", "1");
    let plan = default_plan(&watched, Source::Counters);
    assert_eq!(configs(&plan), [0x0143, 0x0243, 0x0843, 0x0443, 0xd043]);
}

#[test]
fn zen1_has_no_levels_and_gets_the_generic_events() {
    let plan = default_plan(&with_cpu(FakeHost::amd(), "AuthenticAMD", 0x17, 1), Source::Counters);
    assert_eq!(plan.sampling.events[0], "cache-misses");
}

#[test]
fn zen5_takes_a_threshold_in_steps_of_128() {
    let ldlat = |host: &Host, cycles| {
        try_plan(host, Source::Ibs, &Request { ldlat: Some(cycles), ..REQUEST })
    };
    let zen5 = with_cpu(FakeHost::amd(), "AuthenticAMD", 0x1a, 2);
    assert_eq!(ldlat(&zen5, 128).unwrap_err().kind, Kind::Unsupported);
    let zen5 = zen5.pmu("ibs_op", &[("format/ldlat", "config1:0-11")]);
    assert_eq!(events(&ldlat(&zen5, 256).unwrap())[0].2, 256);
    assert_eq!(ldlat(&zen5, 130).unwrap_err().remedy.unwrap(), "Use --ldlat 256.");
}

#[test]
fn a_server_with_several_nodes_divides_its_misses_and_counts_its_pmem() {
    let host = with_cpu(FakeHost::skylake(), "GenuineIntel", 6, 0x8f)
        .file("sys/devices/system/node/online", "0-1");
    let dram = [0x40d1, 0x02d1, 0x04d1, 0x01d3, 0x02d3, 0x0cd3];
    assert_eq!(configs(&default_plan(&host, Source::Counters)), dram);
    let host = host.file("sys/bus/nd/devices/region0/size", "1");
    assert_eq!(configs(&default_plan(&host, Source::Counters))[6..], [0x80d1, 0x10d3]);
}
