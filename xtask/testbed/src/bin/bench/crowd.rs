//! Costs on this machine with 10,000 processes in 1,000 containers, all taking page faults.

use std::{thread::sleep, time::Duration};

use testbed::{
    cgroups::Tree,
    eventually,
    memsrc::{self, Running},
    terminal::Terminal,
    workload::Workload,
};

use crate::{
    faults::nanoseconds_in_program,
    measure::{compare, cpu_ms, medians, memory_mb, state},
};

pub struct Crowd {
    // In this order, so that the processes end before their cgroups go.
    _workload: Workload,
    pub tree: Tree,
}

impl Crowd {
    /// Ten processes in each of `containers`, which take a page fault in turn without end.
    pub fn gather(containers: usize) -> Self {
        let tree = Tree::new();
        let name = |number: &dyn std::fmt::Display| format!("lxc.payload.container-{number}");
        let folders: Vec<_> = (0..containers).map(|number| tree.make(&name(&number))).collect();
        let setup = format!("cgroup={} name=process-%", tree.folder(&name(&'#')));
        let workload = Workload::start(&format!(
            "cpu=0 turns={},1000000 [ {setup} ] [ touch=1 ]",
            10 * containers
        ));
        for folder in folders {
            eventually(|| {
                std::fs::read_to_string(format!("{folder}/cgroup.procs")).unwrap().lines().count()
                    == 10
            });
        }
        Self { _workload: workload, tree }
    }
}

pub fn cgroup_cost() {
    let crowd = Crowd::gather(1000);
    let choices =
        [String::new(), "--by pid,cgroup".into(), format!("--cgroup {}", crowd.tree.path(""))];
    let [plain, key, scope] = medians(5, || {
        choices.each_ref().map(|options| {
            nanoseconds_in_program(
                Running::top(&format!("--source faults {options}")).pid(),
                "sleep=1000",
            )
        })
    });
    for (what, time) in [("key", key), ("scope", scope)] {
        compare(
            &format!("time in the program with 10,000 processes and a cgroup {what}, ns"),
            time,
            ("without", plain),
            Some(1.1),
        );
    }
}

pub fn screen() {
    const REFRESHES: u32 = 10;
    let _crowd = Crowd::gather(1000);
    for (key, rows) in [("container", "1,00"), ("pid", "10,0")] {
        let screen = Terminal::start(memsrc::command(&format!("top --source faults --by {key}")));
        screen.await_output(rows);
        sleep(Duration::from_millis(2500));
        let before = cpu_ms(screen.pid());
        sleep(Duration::from_secs(REFRESHES.into()));
        let each = (cpu_ms(screen.pid()) - before) / f64::from(REFRESHES);
        state(
            &format!("CPU for a refresh by {key}, 10,000 processes in 1,000 cgroups, ms"),
            each,
            Some(20.0),
        );
        state("its peak RSS, MB", memory_mb(screen.pid(), "VmHWM"), Some(50.0));
    }
}
