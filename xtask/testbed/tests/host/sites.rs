//! Real page faults, by the code and data that took them.

use std::fs;

use testbed::{
    memsrc::{Report, command, refusal},
    program, run, sh, subject_line,
};

/// Runs a script in a folder that has a copy of `subject`, with `memsrc` on the path.
fn in_folder(script: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    fs::copy(program("subject"), folder.path().join("subject")).unwrap();
    sh(&format!("cd {}; PATH=$MEMSRC_BIN:$PATH; {script}", folder.path().display()))
}

fn top(by: &str, before: &str, command: &str) -> Report {
    Report::parse(&in_folder(&format!(
        "{before}\nmemsrc top --source faults --format json --by {by} -- {command}"
    )))
}

/// The `fields` of the rows with many samples.
fn large(report: &Report, fields: &[&str]) -> Vec<String> {
    let rows = report.rows().iter().filter(|row| row["samples"].as_u64() >= Some(190));
    Report(serde_json::json!({ "rows": rows.collect::<Vec<_>>() })).listing(fields)
}

#[test]
fn each_function_gets_the_buffer_that_it_touched_though_the_process_is_gone() {
    let report = top("symbol,mapping,object", "", "./subject faults data");
    let mut found = large(&report, &["symbol", "mapping_kind", "object"]);
    found.retain(|row| !row.contains("shared"));
    let expected = [
        "fill_anonymous anon null",
        "fill_file file null",
        "fill_globals binary zeroed",
        "shop::Cart::fill(char*) heap null",
        "shop::stack::fill stack null",
    ];
    assert_eq!(found, expected);
    assert_eq!(report.row("mapping_kind", "shared")["binary"], "[kernel]");
    assert!(!report.row("mapping_kind", "shared")["symbol"].as_str().unwrap().contains("+0x"));
    let anonymous = report.row("symbol", "fill_anonymous");
    // The kernel joins it with any anonymous neighbour.
    assert!(anonymous["samples"] == 450 && anonymous["mapping_size"].as_u64() >= Some(450 * 4096));
    assert!(report.row("symbol", "fill_file")["mapping"].as_str().unwrap().ends_with("/data"));
}

#[test]
fn lines_and_inlining_come_from_a_separate_debug_file() {
    let split = "objcopy --only-keep-debug subject subject.debug; objcopy --strip-all --add-gnu-debuglink=subject.debug subject";
    let report = top("line", split, "./subject faults data");
    let row = report.row("symbol", "fill_globals");
    assert!(
        row["function"] == "touch"
            && row["line"].as_str().unwrap().ends_with(&subject_line("the line that faults")),
        "{row}"
    );

    let foreign = format!("{split}; cp $MEMSRC_BIN/workload subject.debug");
    let report = top("symbol", &foreign, "./subject faults data");
    assert_eq!(
        large(&report, &["symbol"]).iter().filter(|name| name.starts_with("subject+0x")).count(),
        5
    );
}

#[test]
fn a_binary_is_found_in_its_own_mount_namespace() {
    let inside = "unshare -m sh -ec 'mount -t tmpfs none inner; cp subject inner; inner/subject jit; sleep 0.2; rm inner/*'";
    let report = top("symbol", "mkdir inner", inside);
    assert_eq!(report.row("binary", "[jit]")["symbol"], "LazyCompile:*store <&>;\x1b.js:1");
    assert!(report.rows_with("symbol", "main").len() + report.rows_with("symbol", "jit").len() > 0);
}

#[test]
fn a_binary_that_was_overwritten_is_not_used() {
    let report = top(
        "symbol",
        "",
        "sh -c './subject faults data; sleep 0.1; cat $MEMSRC_BIN/workload > subject'",
    );
    assert_eq!(
        large(&report, &["symbol"]).iter().filter(|name| name.starts_with("subject+0x")).count(),
        5
    );
    assert!(report["notes"].to_string().contains("changed since"));
}

#[test]
fn stacks_end_in_their_level_and_names_stay_text() {
    let stacks = |format: &str, mode: &str| {
        in_folder(&format!("memsrc top --source faults --format {format} -- ./subject {mode}"))
    };
    let folded = stacks("folded", "faults data");
    assert!(
        folded.lines().any(|line| line.starts_with("subject;")
            && line.contains(";main;faults;shop::stack::fill;touch;[dram] ")),
        "{folded}"
    );
    let line = subject_line("the line that faults");
    assert!(
        stacks("folded --by comm,line", "faults data")
            .contains(&format!(";fill_globals;touch;{line};[dram] 500"))
    );
    assert!(stacks("folded", "jit").contains(r";LazyCompile:*store <&>:\x1b.js:1;[dram] 300"));
    assert!(stacks("svg", "jit").contains(r"store &lt;&amp;&gt;:\x1b.js"));
}

#[test]
fn a_burst_of_distinct_pages_is_all_located() {
    let report = Report::parse(&run(command("top --source faults --format json --by mapping --")
        .arg(program("workload"))
        .arg("touch=500000")));
    assert!(report.rows_with("mapping", serde_json::Value::Null).is_empty(), "{}", report["notes"]);
}

#[test]
fn faults_have_no_contended_lines() {
    assert!(
        refusal(&mut command("lines --source faults -d 0.1"), 3)
            .contains("page faults do not report HITM")
    );
}
