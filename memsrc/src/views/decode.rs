//! One `data_src` word, explained.

use std::io::{self, Write};

use memsrc_common::{
    Op,
    data_src::{DataSrc, FIELDS, Field, Producer},
};
use serde::{Serialize, Serializer};

use super::json;

pub fn write_text(word: DataSrc, producer: Producer, out: &mut dyn Write) -> io::Result<()> {
    let (level, snoop, tlb) = (word.level(producer), word.snoop(), word.tlb());
    let locked = if word.locked() {
        ("yes", "part of an atomic instruction")
    } else {
        ("no", "not reported as atomic")
    };
    let findings = [
        (
            "op",
            word.op().map_or(("none", "not a memory operation"), |op| (op.name(), op.meaning())),
        ),
        ("level", (level.name(), level.meaning())),
        ("snoop", (snoop.name(), snoop.meaning())),
        ("tlb", (tlb.name(), tlb.meaning())),
        ("locked", locked),
    ];
    writeln!(out, "{:#x}", word.0)?;
    for (name, (value, meaning)) in findings {
        writeln!(out, "  {name:<9}{value:<15}{meaning}")?;
    }
    writeln!(out, "\n  FIELD    BITS    VALUE  MEANING")?;
    for field in FIELDS {
        let bits = match field.width {
            1 => field.shift.to_string(),
            width => format!("{}-{}", field.shift, field.shift + width - 1),
        };
        let (value, labels) = (field.of(word.0), labels(field, word));
        let meaning = match value {
            _ if !labels.is_empty() => labels.join(", "),
            0 => "-".into(),
            _ => "not defined".into(),
        };
        writeln!(out, "  {:<9}{bits:<7}{value:>#6x}  {meaning}", field.name)?;
    }
    Ok(())
}

pub fn write_json(word: DataSrc, producer: Producer, out: &mut dyn Write) -> io::Result<()> {
    #[derive(Serialize)]
    struct Decoded {
        word: String,
        op: &'static str,
        level: &'static str,
        snoop: &'static str,
        tlb: &'static str,
        locked: bool,
        #[serde(serialize_with = "fields")]
        fields: DataSrc,
    }
    let decoded = Decoded {
        word: format!("{:#x}", word.0),
        op: word.op().map_or("none", Op::name),
        level: word.level(producer).name(),
        snoop: word.snoop().name(),
        tlb: word.tlb().name(),
        locked: word.locked(),
        fields: word,
    };
    json::write_line(&decoded, out)
}

#[expect(clippy::trivially_copy_pass_by_ref, reason = "serde passes a reference")]
fn fields<S: Serializer>(word: &DataSrc, serializer: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Value {
        value: u64,
        meaning: Vec<&'static str>,
    }
    let value = |field: Field| Value { value: field.of(word.0), meaning: labels(field, *word) };
    serializer.collect_map(FIELDS.map(|field| (field.name, value(field))))
}

fn labels(field: Field, word: DataSrc) -> Vec<&'static str> {
    field.labels(word.0).collect()
}
