//! The scopes, on whichever model is loaded.

use testbed::{
    cgroups::Tree,
    memsrc,
    pmu::{DRAM_LOAD, Record, inject},
    workload::{self, Workload},
};

use crate::loads;

pub fn assert_all_work() {
    let (one, two, four) = (loads(1), loads(2), loads(4));

    // All threads of the process, later ones too, but not its children.
    let mut target = Workload::start(&format!("pause {one} thread [ {two} ] fork [ {four} ]"));
    target.line();
    let pid = target.pid();
    let report = memsrc::during(&format!("-p {pid}"), || {
        workload::run(&four);
        target.finish();
    });
    assert_eq!(report.listing(&["pid", "samples"]), [format!("{pid} 3")]);

    // A command and all its descendants, while a stranger is busy.
    let stranger = Workload::start(&format!("repeat=100000 [ {one} sleep=20 ]"));
    let family = format!(
        "name=parent {one} fork [ name=child {two} fork [ name=grandchild {four} ] ] sleep=100"
    );
    let report = memsrc::of_command("", &family);
    assert_eq!(report.listing(&["comm", "samples"]), ["child 2", "grandchild 4", "parent 1"]);
    drop(stranger);

    // A cgroup with its descendants, later ones too.
    let tree = Tree::new();
    let (inside, outside) = (tree.make("inside"), tree.make("outside"));
    let report = memsrc::during(&format!("--cgroup {inside} --by cgroup"), || {
        let later = tree.make("inside/later");
        workload::run(&format!(
            "cgroup={inside} {one} cgroup={later} {two} cgroup={outside} {four}"
        ));
    });
    assert_eq!(
        report.listing(&["cgroup", "samples"]),
        ["inside 1", "inside/later 2"].map(|row| tree.path(row))
    );

    let in_kernel = inject(&[Record { flags: Record::IN_KERNEL, ..DRAM_LOAD.record() }; 4]);
    let steps = format!("cpu=0 {one} {in_kernel} cpu=1 {two} {in_kernel}");
    assert_eq!(
        memsrc::of_command("-U -C 1 --by cpu", &steps).listing(&["cpu", "samples"]),
        ["1 2"]
    );
    assert_eq!(
        memsrc::of_command("-K --by cpu", &steps).listing(&["cpu", "samples"]),
        ["0 4", "1 4"]
    );
}
