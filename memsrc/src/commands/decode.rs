//! `memsrc decode`: explain `data_src` words.

use std::{
    io::{self, BufRead, IsTerminal, Read},
    process::ExitCode,
};

use memsrc_common::data_src::{DataSrc, Producer};
use rustc_hash::FxHashMap;
use rustix::fs::FileType;

use super::{
    TextOrJson,
    options::Choice,
    output::{self, Output},
};
use crate::{
    error::{Context, Error, Kind, Result},
    text,
    views::decode,
};

const LONGEST_LINE: usize = 1 << 24;
/// A few dozen words make up a recording, so each is explained once.
const MOST_REMEMBERED: usize = 1 << 12;

#[derive(clap::Args)]
pub struct Args {
    /// Words in hex, with or without 0x [default: from standard input]
    #[arg(value_name = "WORD")]
    words: Vec<String>,
    /// The words come from AMD's IBS, which changes what two encodings mean
    #[arg(long)]
    ibs: bool,
    /// json prints one object a line
    #[arg(long, default_value = "table", ignore_case = true, value_parser = Choice::<TextOrJson>::new())]
    format: TextOrJson,
}

/// Explains every word that is one, and names each that is not.
pub fn run(args: &Args) -> Result<ExitCode> {
    let producer = if args.ibs { Producer::Ibs } else { Producer::Other };
    let typed = args.words.is_empty() && io::stdin().is_terminal();
    if typed {
        output::tell("Reading words from standard input; Ctrl-D ends it.");
    }
    let arrives_slowly = !rustix::fs::fstat(io::stdin())
        .is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_file());
    let lines: Box<dyn Iterator<Item = Result<String>>> = if args.words.is_empty() {
        Box::new(input_lines())
    } else {
        Box::new(args.words.iter().cloned().map(Ok))
    };
    let (mut status, mut first) = (ExitCode::SUCCESS, true);
    let mut complain = |error: &Error| {
        output::tell(&text::explain(error));
        status = ExitCode::from(error.kind as u8);
    };
    let mut explained = FxHashMap::default();
    Output::Stdout.write(|out| {
        for line in lines {
            let line = match line {
                Ok(line) => line,
                Err(error) => {
                    complain(&error);
                    break;
                }
            };
            for word in words(&line) {
                let Ok(word) = word.inspect_err(&mut complain) else { continue };
                if args.format == TextOrJson::Table && !std::mem::take(&mut first) {
                    writeln!(out)?;
                }
                if explained.len() == MOST_REMEMBERED {
                    explained.clear();
                }
                let text: &mut Vec<u8> = explained.entry(word.0).or_default();
                match args.format {
                    _ if !text.is_empty() => {}
                    TextOrJson::Json => decode::write_json(word, producer, text)?,
                    TextOrJson::Table => decode::write_text(word, producer, text)?,
                }
                out.write_all(text)?;
            }
            if arrives_slowly {
                out.flush()?;
            }
        }
        Ok(())
    })?;
    Ok(status)
}

fn input_lines() -> impl Iterator<Item = Result<String>> {
    let mut input = io::stdin().lock();
    std::iter::from_fn(move || {
        let mut line = Vec::new();
        let read = input.by_ref().take(LONGEST_LINE as u64 + 1).read_until(b'\n', &mut line);
        match read.cannot("read standard input") {
            Ok(0) => None,
            Ok(..=LONGEST_LINE) => Some(Ok(String::from_utf8_lossy(&line).into_owned())),
            Ok(_) => Some(Err(Kind::Usage
                .because(format!("a line of input is longer than {} MiB", LONGEST_LINE >> 20))
                .remedy("Give words as text, one a line."))),
            Err(error) => Some(Err(error)),
        }
    })
}

/// The words of a line, apart by spaces, commas or semicolons, up to a `#` or to the `|` at which
/// `perf script` starts its own explanation.
fn words(line: &str) -> impl Iterator<Item = Result<DataSrc>> {
    let uncommented =
        line.split('\r').map(|part| part.split(['#', '|']).next().unwrap_or_default());
    let separates = |c: char| c.is_whitespace() || matches!(c, ',' | ';' | '"' | '\'' | '\u{feff}');
    uncommented
        .flat_map(move |part| part.split(separates))
        .filter(|word| !word.is_empty())
        .map(parse)
}

fn parse(word: &str) -> Result<DataSrc> {
    let digits = word.strip_prefix("0x").or_else(|| word.strip_prefix("0X")).unwrap_or(word);
    let value = u64::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'));
    value.map(DataSrc).ok_or_else(|| {
        Kind::Usage
            .because(format!(
                "`{}` is not a data_src word",
                text::shorten(&text::harmless(word), 40)
            ))
            .remedy("Give up to 16 hex digits, such as 0x1a29081042.")
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn refuses_what_is_not_a_word() {
        for text in ["0x", "xyz", "+1", "-1", "0x0x1", "10000000000000000", "1.5e10"] {
            assert_eq!(parse(text).unwrap_err().kind, Kind::Usage, "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_spelling_gives_the_same_word(word: u64) {
            let line = format!("\u{feff} {word:x},0X{word:X};\t\"{word:#020x}\" # {word:x}\r\n");
            prop_assert_eq!(words(&line).collect::<Result<Vec<_>>>(), Ok(vec![DataSrc(word); 3]));
        }
    }
}
