//! The files that `report` and `diff` read: a recording or a saved report, told by its contents.

use std::{
    fs::File,
    io::{self, Read},
    os::fd::AsFd,
    path::{Path, PathBuf},
    time::Duration,
};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

use super::{
    options::{Choice, FilterArgs},
    signals,
};
use crate::{
    error::{Context, Kind, Result},
    host::Host,
    profile::{ByOwner, Key, Mode, Operations, Profile, Run, Source},
    recording::{self, Recorded, Recording, Request},
    saved::{self, Saved},
    selection::Selection,
    sites::Sites,
};

/// A read that is over sooner shows no progress.
const QUIET_TIME: Duration = Duration::from_millis(400);

#[derive(clap::Args)]
#[command(next_help_heading = "Scope (default: all of the file)")]
pub struct InputArgs {
    #[command(flatten)]
    filter: FilterArgs,
    /// Only these operations
    #[arg(short = 't', long = "type", value_name = "TYPE", default_value = "all", ignore_case = true, value_parser = Choice::<Operations>::new())]
    operations: Operations,
    /// The source that the file must have; faults counts a recording's page faults
    #[arg(long, ignore_case = true, value_parser = Choice::<Source>::new())]
    source: Option<Source>,
    /// Where a copy of the recorded machine's binaries is
    #[arg(long, value_name = "FOLDER")]
    symfs: Option<PathBuf>,
}

impl InputArgs {
    pub fn wanted(&self) -> Wanted {
        Wanted {
            selection: Selection { scope: self.filter.scope(), operations: self.operations },
            source: self.source,
            symfs: self.symfs.clone(),
            line_size: None,
        }
    }
}

/// What is to be read of a file.
pub struct Wanted {
    pub selection: Selection,
    pub source: Option<Source>,
    pub symfs: Option<PathBuf>,
    pub line_size: Option<u8>,
}

pub enum Input {
    Recording(Box<Recording>),
    Saved(Box<Saved>),
}

impl Input {
    pub fn open(path: &Path) -> Result<Self> {
        let is_stdin = path == "-";
        let name = if is_stdin { "standard input".into() } else { path.display().to_string() };
        let in_folder = path.join("data");
        let path = if in_folder.is_file() { &in_folder } else { path };
        let file = if is_stdin {
            io::stdin().as_fd().try_clone_to_owned().map(File::from)
        } else {
            File::open(path)
        };
        let remedy = match file.as_ref().map_err(io::Error::kind) {
            Err(io::ErrorKind::PermissionDenied) => {
                "perf lets only the user who recorded read it: use `sudo chown`."
            }
            _ => {
                "Give a perf.data file, a `--threads` folder or a report that `memsrc top -o` saved."
            }
        };
        let unreadable = |error: crate::error::Error| error.remedy(remedy);
        let mut file = file.cannot(format_args!("read {name}")).map_err(unreadable)?;
        if io::IsTerminal::is_terminal(&file) {
            return Err(Kind::Usage.because(format!("{name} is a terminal")).remedy(remedy));
        }
        let mut start = Vec::new();
        let read = file.by_ref().take(recording::START_BYTES as u64).read_to_end(&mut start);
        read.cannot(format_args!("read {name}")).map_err(unreadable)?;
        if recording::is_recording(&start) {
            Ok(Self::Recording(
                Recording::open(&name, &start, file, (!is_stdin).then_some(path))?.into(),
            ))
        } else if saved::is_json(&start) {
            Ok(Self::Saved(Saved::read(&name, start.chain(file))?.into()))
        } else {
            let what = match start[..] {
                [] => "empty",
                [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] | [0xfd, b'7', b'z', ..] => {
                    "an archive, to be unpacked first"
                }
                _ => "neither perf.data nor JSON in UTF-8",
            };
            Err(Kind::Failed.because(format!("{name} is {what}")).remedy(remedy))
        }
    }

    /// The keys of a saved report. A recording has whichever are asked for.
    pub fn keys(&self) -> Option<&[Key]> {
        match self {
            Self::Recording(_) => None,
            Self::Saved(saved) => Some(&saved.by),
        }
    }

    pub fn offers(&self, key: Key) -> bool {
        !matches!(self, Self::Saved(saved) if !saved.offers(key))
    }

    /// The samples that are wanted, with owners that have at least the keys `by`.
    pub fn read(
        self,
        host: &Host,
        by: &[Key],
        wanted: Wanted,
    ) -> Result<(Run, Profile, Option<Sites>)> {
        let Wanted { selection, source, symfs, line_size } = wanted;
        if let Some(symfs) = symfs.as_ref().filter(|symfs| !symfs.is_dir()) {
            return Err(Kind::Usage
                .because(format!("--symfs {} is no folder", symfs.display()))
                .remedy("Give the folder that stands for the other machine's /."));
        }
        let keys = [by, &selection.keys()].concat();
        let request =
            Request { keys, selection, line_size, symfs, faults: source == Some(Source::Faults) };
        let Recorded { mut run, mut profile, not_memory, sites } = match self {
            Self::Recording(recording) => read_with_progress(*recording, host, &request)?,
            Self::Saved(saved) => regroup(*saved, &request)?,
        };
        if let Some(wanted) = source.filter(|&wanted| wanted != run.sampling.source) {
            return Err(Kind::Failed
                .because(format!("the samples are from {}, not from {wanted}", run.sampling.source))
                .remedy("Leave out --source."));
        }
        if by.contains(&Key::Node) {
            profile.add_nodes(&run.machine);
        }
        request.selection.apply(&mut run, &mut profile, &not_memory)?;
        Ok((run, profile, sites))
    }
}

fn read_with_progress(recording: Recording, host: &Host, request: &Request) -> Result<Recorded> {
    let template = if recording.bytes.is_some() {
        "Reading {bytes} of {total_bytes} {wide_bar} {eta}"
    } else {
        // Ctrl-C also reaches the `perf record` that writes to the pipe, which then ends it.
        signals::survive_one_interrupt();
        "Reading {bytes}"
    };
    let style = ProgressStyle::with_template(template).cannot("show the progress")?;
    let bar = ProgressBar::with_draw_target(recording.bytes, ProgressDrawTarget::hidden());
    let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
    let shown = std::sync::Once::new();
    recording.read(host, request, &|bytes| {
        if bar.elapsed() > QUIET_TIME {
            shown.call_once(|| bar.set_draw_target(ProgressDrawTarget::stderr()));
            bar.set_position(bytes);
        }
    })
}

fn regroup(saved: Saved, request: &Request) -> Result<Recorded> {
    let (name, keys, mode) = (
        saved.run.file.as_deref().unwrap_or_default(),
        &request.keys,
        request.selection.scope.mode,
    );
    if request.line_size.is_some() || keys.contains(&Key::Stack) && !saved.offers(Key::Stack) {
        return Err(Kind::Usage
            .because(format!("{name} is a saved report, which has no addresses"))
            .remedy("Give a perf.data file, or sample live."));
    }
    if request.symfs.is_some() {
        return Err(Kind::Usage
            .because(format!("{name} is a saved report, which has its names already"))
            .remedy("Leave out --symfs."));
    }
    if let Some(key) = keys.iter().find(|&&key| !saved.offers(key)) {
        let offered =
            <Key as clap::ValueEnum>::value_variants().iter().filter(|&&key| saved.offers(key));
        return Err(Kind::Usage
            .because(format!(
                "{name} was saved by {}, so it does not have the {key} of its samples",
                Key::list(&saved.by)
            ))
            .remedy(format!(
                "It offers {}. Save the next one with --by {},{key}.",
                Key::list(offered),
                Key::list(&saved.by)
            )));
    }
    if mode != Mode::Both && mode != saved.run.scope.mode {
        return Err(Kind::Usage
            .because(format!("{name} does not tell the kernel's accesses from those of user space"))
            .remedy("Give -U or -K to `memsrc top`."));
    }
    let Saved { mut run, mut profile, by } = saved;
    if keys.contains(&Key::Stack) {
        run.notes.push("A saved report has no callers.".into());
        profile.use_code_as_stacks();
    }
    if keys.contains(&Key::Comm) && !Key::names_threads(&by) {
        run.notes.push(
            "The report has no names of threads, so these are those of their processes.".into(),
        );
    }
    Ok(Recorded { run, profile, not_memory: ByOwner::default(), sites: None })
}
