//! Shows that the VM suite notices when one of the safeguards against a kernel trap is taken out.

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::{
    ebpf, test,
    vm::{Hardware, Image},
};

struct Mutant {
    name: &'static str,
    file: &'static str,
    code: &'static str,
    replacement: &'static str,
    /// The test that must fail, on Linux 6.1.
    test: &'static str,
}

const MUTANTS: [Mutant; 3] = [
    Mutant {
        name: "no wakeup_events",
        file: "memsrc/src/pmu/plan.rs",
        code: "wakeup_events = 1",
        replacement: "wakeup_events = 0",
        test: "intel::a_fixed_period_loses_nothing_to_large_pebs",
    },
    Mutant {
        name: "no mem-loads-aux leader",
        file: "memsrc/src/pmu/planners/core_pmu.rs",
        code: r#"self.pmu.has_event("mem-loads-aux")"#,
        replacement: "false",
        test: "intel::sapphire_rapids_counts_what_was_injected",
    },
    Mutant {
        name: "no sample_flags check",
        file: "memsrc-ebpf/src/kernel.rs",
        code: "self.valid & flag == 0",
        replacement: "self.valid | flag == 0",
        test: "ibs::counts_what_was_injected",
    },
];

/// Works on a copy of the tree, which shares the downloads.
pub fn run(sh: &Shell) -> Result<()> {
    let root = sh.current_dir();
    let copy = sh.create_dir("target/mutants")?;
    for shared in ["debian", "tools"] {
        let (from, to) =
            (sh.create_dir(format!("target/{shared}"))?, sh.create_dir(copy.join("target"))?);
        cmd!(sh, "ln -sfn {from} {to}/{shared}").quiet().run()?;
    }
    let files = cmd!(sh, "git ls-files --cached --others --exclude-standard").quiet().read()?;
    let _inside = sh.push_dir(&copy);
    // An earlier run's copy may have files that are gone.
    sh.read_dir(".")?
        .iter()
        .filter(|path| !path.ends_with("target"))
        .try_for_each(|path| sh.remove_path(path))?;
    for Mutant { name, file, code, replacement, test } in MUTANTS {
        for file in files.lines() {
            let contents = sh.read_binary_file(root.join(file))?;
            if sh.read_binary_file(file).ok().as_ref() != Some(&contents) {
                sh.write_file(file, contents)?;
            }
        }
        let source = sh.read_file(file)?;
        let (before, after) =
            source.split_once(code).with_context(|| format!("{file} no longer has `{code}`"))?;
        sh.write_file(file, [before, replacement, after].concat())?;
        ebpf::build(sh)?;
        let mut failed = false;
        test::guest(sh, Image::new(sh, "6.1", Hardware::Numa)?, &test::job("6.1", &[test.into()]))?
            .run(|line| failed |= line.contains("0 passed; 1 failed"))?;
        ensure!(failed, "with {name}, {test} does not fail");
        println!("With {name}, {test} fails, as it should.");
    }
    Ok(())
}
