//! The options that choose what is sampled and how, and the parsers of their values.

use std::{path::PathBuf, time::Duration};

use clap::{ValueEnum, builder::TypedValueParser};
use memsrc_common::sample::LONGEST_PERIOD;

use crate::{
    host::CpuList,
    pmu::spec,
    profile::{Key, Mode, Operations, Rate, Sampling, Scope, Selector, Source},
    sampler,
};

/// Ten years, which keeps every deadline representable.
const LONGEST: Duration = Duration::from_hours(24 * 3650);

#[derive(clap::Args)]
#[command(next_help_heading = "Scope (default: the whole machine)")]
pub struct ScopeArgs {
    #[command(flatten)]
    filter: FilterArgs,
    /// In a container: where the host's /run, /var and /etc are mounted, for names
    #[arg(long, value_name = "FOLDER")]
    host_root: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct FilterArgs {
    /// Only these processes, with all their threads
    #[arg(short, long, value_name = "PID,…", value_parser = pids)]
    pid: Vec<Pids>,
    /// Only this cgroup and its descendants; may be repeated
    #[arg(long, value_name = "PATH", value_parser = name)]
    cgroup: Vec<String>,
    /// Only these containers or systemd units, by name or the start of an id
    #[arg(long, value_name = "NAME|ID,…", value_delimiter = ',', value_parser = name)]
    container: Vec<String>,
    /// Only these Kubernetes pods
    #[arg(long, value_name = "[NAMESPACE/]NAME,…", value_delimiter = ',', value_parser = name)]
    pod: Vec<String>,
    /// Only these CPUs, such as 0-3,8
    #[arg(short = 'C', long, value_name = "LIST", value_parser = cpus)]
    cpu: Option<CpuList>,
    /// Only accesses made in user space
    #[arg(short = 'U', long, conflicts_with = "all_kernel")]
    all_user: bool,
    /// Only accesses made by the kernel
    #[arg(short = 'K', long)]
    all_kernel: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Sampling")]
pub struct SamplingArgs {
    /// Where samples come from; auto takes memory sampling, else counters, else page faults
    #[arg(long, default_value = "auto", ignore_case = true, value_parser = Choice::<SourceArg>::new())]
    source: SourceArg,
    /// Samples a second for each event on each CPU [default: 4000; every page fault]
    #[arg(short = 'F', long, value_name = "HZ", conflicts_with = "period", value_parser = number(1, u64::from(u32::MAX)))]
    freq: Option<u64>,
    /// Take one sample every N events instead
    #[arg(short = 'c', long, value_name = "N", value_parser = number(1, LONGEST_PERIOD))]
    period: Option<u64>,
    /// PEBS, SPE, Zen 5: only loads slower than this [default: 3, which is all; 30 for lines]
    #[arg(long, value_name = "CYCLES", value_parser = number(Sampling::MIN_LDLAT, u16::MAX))]
    ldlat: Option<u16>,
    /// IBS from Zen 4 on: only accesses that miss L3
    #[arg(long)]
    l3missonly: bool,
    /// Sample these events instead; `memsrc doctor` lists the names
    #[arg(short, long, value_name = "NAME|pmu/term=value,…/", value_parser = events)]
    event: Vec<Events>,
    /// Which operations to sample
    #[arg(short = 't', long = "type", value_name = "TYPE", default_value = "all", ignore_case = true, value_parser = Choice::<Operations>::new())]
    operations: Operations,
}

/// `None` is `auto`.
#[derive(Clone, Copy)]
struct SourceArg(Option<Source>);

impl ValueEnum for SourceArg {
    fn value_variants<'a>() -> &'a [Self] {
        let named = Source::value_variants().iter().copied().map(Some);
        std::iter::once(None).chain(named).map(Self).collect::<Vec<_>>().leak()
    }

    fn to_possible_value(&self) -> Option<clap::builder::PossibleValue> {
        self.0.map_or(Some("auto".into()), |source| source.to_possible_value())
    }
}

impl SamplingArgs {
    pub fn options(&self, scope: &ScopeArgs, keys: &[Key]) -> sampler::Options {
        sampler::Options {
            source: self.source.0,
            rate: self.freq.map(Rate::Frequency).or(self.period.map(Rate::Period)),
            ldlat: self.ldlat,
            l3_miss_only: self.l3missonly,
            events: self.event.concat(),
            operations: self.operations,
            pace: sampler::Pace::Brief,
            scope: scope.filter.scope(),
            host_root: scope.host_root.clone(),
            keys: keys.into(),
            ..<_>::default()
        }
    }
}

impl FilterArgs {
    pub fn scope(&self) -> Scope {
        let mode = match (self.all_user, self.all_kernel) {
            (true, _) => Mode::User,
            (_, true) => Mode::Kernel,
            _ => Mode::Both,
        };
        let cgroups = (self.cgroup.iter().cloned().map(Selector::Cgroup))
            .chain(self.container.iter().cloned().map(Selector::Container))
            .chain(self.pod.iter().cloned().map(Selector::Pod))
            .collect();
        Scope { pids: self.pid.concat(), command: None, cgroups, cpus: self.cpu.clone(), mode }
    }
}

/// clap's parser of an enum, but blind to surrounding spaces, as in `--by "pid, cpu"`.
#[derive(Clone)]
pub struct Choice<E: ValueEnum + Send + Sync + 'static>(clap::builder::EnumValueParser<E>);

impl<E: ValueEnum + Send + Sync + 'static> Choice<E> {
    pub fn new() -> Self {
        Self(clap::builder::EnumValueParser::new())
    }
}

impl<E: ValueEnum + Send + Sync + 'static> TypedValueParser for Choice<E> {
    type Value = E;

    fn parse_ref(
        &self,
        command: &clap::Command,
        arg: Option<&clap::Arg>,
        value: &std::ffi::OsStr,
    ) -> Result<E, clap::Error> {
        self.0.parse_ref(command, arg, value.to_string_lossy().trim().as_ref())
    }

    fn possible_values(
        &self,
    ) -> Option<Box<dyn Iterator<Item = clap::builder::PossibleValue> + '_>> {
        self.0.possible_values()
    }
}

pub fn number<T>(least: T, most: T) -> impl Fn(&str) -> Result<T, String> + Clone
where
    T: std::str::FromStr + PartialOrd + Copy + std::fmt::Display,
{
    move |text| {
        let number = text.trim().parse().ok().filter(|number| (least..=most).contains(number));
        number.ok_or_else(|| format!("expected a whole number from {least} to {most}"))
    }
}

/// Under this name clap takes the list as one value.
type Pids = Vec<u32>;

/// As `pgrep` or `pidof` print them.
fn pids(text: &str) -> Result<Pids, String> {
    let words = text.split(|c: char| c == ',' || c.is_whitespace()).filter(|word| !word.is_empty());
    let pids: Pids = words.map(number(1, u32::MAX)).collect::<Result<_, _>>()?;
    if pids.is_empty() {
        Err("the list is empty; is the process running?".into())
    } else {
        Ok(pids)
    }
}

/// Likewise.
type Events = Vec<String>;

fn events(text: &str) -> Result<Events, &'static str> {
    Some(spec::split(text)).filter(|events| !events.is_empty()).ok_or("expected an event")
}

fn name(text: &str) -> Result<String, &'static str> {
    Some(text.trim()).filter(|name| !name.is_empty()).map(Into::into).ok_or("expected a name")
}

fn cpus(text: &str) -> Result<CpuList, String> {
    Some(text.parse::<CpuList>()?)
        .filter(|cpus| !cpus.is_empty())
        .ok_or_else(|| "expected CPUs, such as 0-3,8".into())
}

/// `10`, `500ms`, `10s`, `5m`. Lower-cased, so `5M` is minutes and not months.
pub fn duration(text: &str) -> Result<Duration, String> {
    let text = text.trim().to_lowercase();
    let duration = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(&text).ok(),
    };
    duration
        .filter(|duration| *duration <= LONGEST)
        .ok_or_else(|| "expected a duration such as 10, 500ms or 5m, of at most ten years".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_as_people_type_them() {
        for (text, millis) in [
            ("10", 10_000),
            (" 0.5 ", 500),
            ("500MS", 500),
            ("10 s", 10_000),
            ("5M", 300_000),
            ("1.5s", 1500),
            ("1m30s", 90_000),
        ] {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "-1", "nan", "inf", "1e30", "5 parsecs", "11years"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }
}
