//! The options that say how a report is shown, and the showing.

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
};

use clap::ValueEnum;

use super::{
    options::{Choice, number},
    output::{self, Output},
};
use crate::{
    error::{Kind, Result},
    profile::{Key, Profile, Report, Run, Sort},
    views::{Format, summary},
};

const TABLE_ROWS: usize = 20;

#[derive(clap::Args)]
#[command(next_help_heading = "View")]
pub struct ViewArgs {
    #[command(flatten)]
    pub by: KeyArgs,
    /// What ranks the rows
    #[arg(long, default_value = "wait", ignore_case = true, value_parser = Choice::<Sort>::new())]
    pub sort: Sort,
    #[command(flatten)]
    pub output: OutputArgs<Format>,
}

#[derive(clap::Args)]
pub struct KeyArgs {
    /// What a row is [default: pid; comm for stacks; a saved report's keys; on the live screen, pod or container if there are any]
    #[arg(long, value_name = "KEY,…", value_delimiter = ',', ignore_case = true, value_parser = Choice::<Key>::new())]
    by: Vec<Key>,
}

impl KeyArgs {
    /// Those that were given, or else `default`.
    pub fn or(&self, default: &[Key]) -> Vec<Key> {
        Key::distinct(if self.by.is_empty() { default } else { &self.by })
    }
}

/// `F` has a `table` and a `json`.
#[derive(clap::Args)]
pub struct OutputArgs<F: ValueEnum + Send + Sync + 'static> {
    /// Show this many rows; 0 shows all [default: the first few in a table, else all]
    #[arg(short = 'n', long, value_name = "ROWS", value_parser = number(0, usize::MAX))]
    pub limit: Option<usize>,
    /// How to write it [default: table; with -o, json, or what the file's extension names; .txt is a table]
    #[arg(long, ignore_case = true, value_parser = Choice::<F>::new())]
    format: Option<F>,
    /// Write it to this file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl<F: ValueEnum + Default + PartialEq + Send + Sync + 'static> OutputArgs<F> {
    pub fn is_given(&self) -> bool {
        self.format.is_some() || self.output.is_some()
    }

    /// The name of the format that the file's extension stands for.
    fn extension(&self) -> Option<String> {
        let extension = self.output.as_ref()?.extension().unwrap_or_default().to_string_lossy();
        Some(extension.to_lowercase().replace("txt", "table").replace("gz", "pprof"))
    }

    pub fn format(&self) -> F {
        let named = |name: &str| F::from_str(name, true).ok();
        let of_file = || named(&self.extension()?).or_else(|| named("json"));
        self.format.clone().or_else(of_file).unwrap_or_default()
    }

    pub fn is_table(&self) -> bool {
        self.format() == F::default()
    }

    pub fn limit(&self) -> Option<usize> {
        self.limit_or(TABLE_ROWS)
    }

    pub fn limit_or(&self, in_a_table: usize) -> Option<usize> {
        self.limit.or(self.is_table().then_some(in_a_table)).filter(|&rows| rows > 0)
    }

    pub fn open(&self) -> Result<Output> {
        let name = self.output.as_ref().map(|path| path.to_string_lossy().to_lowercase());
        let is_packed = name.is_some_and(|name| {
            [".json.gz", ".csv.gz", ".txt.gz", ".svg.gz"].iter().any(|end| name.ends_with(end))
        });
        let is_foreign = |name: String| {
            Format::from_str(&name, true).is_ok() && F::from_str(&name, true).is_err()
        };
        if self.format.is_none() && (is_packed || self.extension().is_some_and(is_foreign)) {
            return Err(Kind::Usage
                .because("this command does not write what the extension of -o names")
                .remedy("Give another extension, or --format."));
        }
        Output::to(self.output.as_deref())
    }

    /// Says on standard error what would otherwise not be seen.
    pub fn warn(&self, output: &Output, caveats: &[String]) {
        if !self.is_table() || !matches!(output, Output::Stdout) {
            for caveat in caveats {
                output::tell(caveat);
            }
        }
    }
}

impl ViewArgs {
    /// Those of `--by` or else the file's, and the stack for a format that shows one.
    pub fn keys(&self, of_file: Option<&[Key]>) -> Vec<Key> {
        let format = self.output.format();
        if !format.has_stacks() {
            return self.by.or(of_file.unwrap_or(&[Key::Pid]));
        }
        // A PID would keep equal programs apart, which is what a flame graph is there to merge.
        let mut keys = self.by.or(of_file.unwrap_or(&[Key::Comm]));
        keys.extend((format == Format::Pprof && of_file.is_none()).then_some(Key::Line));
        keys.push(Key::Stack);
        Key::distinct(&keys)
    }

    pub fn open(&self) -> Result<Output> {
        if self.output.format().has_stacks() && self.sort != Sort::Wait {
            return Err(Kind::Usage
                .because("call stacks are ranked by their weight")
                .remedy("Leave out --sort."));
        }
        let output = self.output.open()?;
        if self.output.format() == Format::Pprof
            && matches!(output, Output::Stdout)
            && io::stdout().is_terminal()
        {
            return Err(Kind::Usage
                .because("pprof's format is not for a terminal")
                .remedy("Give -o FILE.pprof."));
        }
        Ok(output)
    }

    pub fn show(&self, run: Run, profile: &Profile, by: &[Key], output: Output) -> Result<()> {
        let report = Report::new(run, profile, by, self.sort, self.output.limit());
        self.output.warn(&output, &summary::caveats(&report));
        let width = output.width();
        output.write(|out| self.output.format().write(&report, width, out))
    }
}
