//! Reports that are written, read back and written again.

use serde_json::Value;

use super::*;
use crate::{
    profile::Sort,
    views::{
        Format,
        tests::{busy_machine, run},
    },
};

/// Saved by `memsrc top -o` in the test VM. It stays as it is for as long as memsrc exists.
const VERSION_1: &str = include_str!("../../tests/data/version-1.json");

fn write(saved: Saved, by: &[Key], limit: Option<usize>) -> Value {
    let mut json = Vec::new();
    Format::Json
        .write(&Report::new(saved.run, &saved.profile, by, Sort::Wait, limit), 0, &mut json)
        .unwrap();
    serde_json::from_slice(&json).unwrap()
}

fn read(json: &str) -> Result<Saved> {
    Saved::read("FILE", json.as_bytes())
}

/// Whether `new` has all of `old`, and perhaps more fields.
fn holds(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            old.iter().all(|(name, old)| new.get(name).is_some_and(|new| holds(new, old)))
        }
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| holds(new, old))
        }
        _ => new == old,
    }
}

#[test]
fn version_1_opens_whole() {
    let saved = read(VERSION_1).unwrap();
    let by = saved.by.clone();
    assert!(holds(&write(saved, &by, None), &serde_json::from_str(VERSION_1).unwrap()));
}

#[test]
fn a_report_survives_reformatting_and_a_limit() {
    let fresh = Saved { run: run(Source::Ibs), profile: busy_machine(), by: vec![Key::Pid] };
    let first = write(fresh, &[Key::Pid], Some(3));
    let pretty = serde_json::to_string_pretty(&first).unwrap().replace('\n', "\r\n");
    let mut second = write(read(&format!("\u{feff} {pretty}")).unwrap(), &[Key::Pid], None);
    assert!(
        second["notes"].take()[0].as_str().unwrap().contains("saved without the rows of 5 samples")
    );
    second["notes"] = first["notes"].clone();
    assert_eq!(first, second);
}

#[test]
fn only_the_main_fields_are_needed() {
    let json = r#"{"schema": 1, "source": "ibs", "by": ["pid"], "samples": 120, "rows": [
        {"pid": 812, "comm": "postgres", "samples": 120, "hitm": 3, "peer": null, "levels": [
            {"op": "load", "level": "dram", "samples": 120, "accesses": 7864320, "wait": 2.0447232e19}]}]}"#;
    let row = &write(read(json).unwrap(), &[Key::Comm], None)["rows"][0];
    assert_eq!(
        (&row["comm"], &row["hitm"], &row["peer"]),
        (&"postgres".into(), &3.into(), &Value::Null)
    );
    assert_eq!(row["levels"][0]["wait"], 2.044_723_2e19);
}

#[test]
fn what_is_wrong_is_named() {
    let edited = |edit: &dyn Fn(&mut Value)| {
        let mut report = serde_json::from_str(VERSION_1).unwrap();
        edit(&mut report);
        report.to_string()
    };
    for (json, cause) in [
        (VERSION_1[..500].into(), "line 1 column 500"),
        (r#"{"schema": 2, "rows": 1}"#.into(), "format version 2"),
        (edited(&|report| report["samples"] = 1.into()), "`samples` is 1, but the rows hold"),
        (
            edited(&|report| report["rows"][1]["levels"][0]["level"] = "l9".into()),
            "row 2: `l9` is no level",
        ),
        (
            edited(&|report| report["rows"][0]["levels"][0]["accesses"] = u64::MAX.into()),
            "too large",
        ),
        (edited(&|report| report["duration_s"] = (-1).into()), "no duration"),
    ] {
        let error = read(&json).err().unwrap();
        assert!(error.cause.contains(cause), "{error}");
    }
}

#[test]
fn no_number_makes_a_view_panic() {
    let mut random = fastrand::Rng::with_seed(1);
    let starts: Vec<_> = VERSION_1.match_indices([':', '[', ',']).map(|(at, _)| at + 1).collect();
    let mut shown = 0;
    for _ in 0..200 {
        let (before, after) = VERSION_1.split_at(starts[random.usize(..starts.len())]);
        let number = ["0", "4294967295", "9223372036854775807", "3e38", "null"][random.usize(..5)];
        let json =
            [before, number, after.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.')]
                .concat();
        if let Ok(Saved { run, profile, by }) = read(&json) {
            Format::Table
                .write(&Report::new(run, &profile, &by, Sort::P99, None), 100, &mut Vec::new())
                .unwrap();
            shown += 1;
        }
    }
    assert!(shown > 20);
}

/// Every field that is written is in the schema.
#[test]
fn the_schema_has_every_field() {
    fn check(value: &Value, schema: &Value, root: &Value) {
        let schema =
            schema["$ref"].as_str().map_or(schema, |path| root.pointer(&path[1..]).unwrap());
        match value {
            Value::Object(fields) if schema["properties"].is_object() => {
                for (name, field) in fields {
                    check(
                        field,
                        schema["properties"].get(name).unwrap_or_else(|| panic!("{name}")),
                        root,
                    );
                }
            }
            Value::Array(items) => {
                for item in items {
                    check(item, &schema["items"], root);
                }
            }
            _ => {}
        }
    }
    let schema =
        std::fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/report.schema.json")).unwrap();
    let schema = serde_json::from_slice(&schema).unwrap();
    check(
        &write(read(VERSION_1).unwrap(), <Key as clap::ValueEnum>::value_variants(), Some(1)),
        &schema,
        &schema,
    );
}
