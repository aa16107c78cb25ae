//! `memsrc top` on a terminal: runs the live screen, and leaves the terminal as it was.

use std::{
    io::{self, IsTerminal},
    process::ExitCode,
    time::Duration,
};

use clap::ValueEnum;
use ratatui::{
    DefaultTerminal,
    crossterm::event::{self, Event, KeyEventKind},
};
use rustix::process::{Signal, getpid, kill_process};
use tokio::{
    signal::unix::SignalKind,
    sync::mpsc,
    time::{Instant, MissedTickBehavior, interval_at},
};

use super::signals::Signals;
use crate::{
    error::{Context, Result},
    host::{Host, own_cpu},
    live::{Outcome, Screen, Settings, Theme},
    names::Cgroups,
    profile::{Key, Names, Sort, Source},
    sampler::{Options, Sampler},
};

const REFRESH: Duration = Duration::from_secs(1);
const CACHE_LINES: usize = 50;
/// Those that people send, and that would end the process with the terminal still taken over.
const ENDING_SIGNALS: [i32; 8] = {
    use libc::{SIGABRT, SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGABRT, SIGALRM, SIGUSR1, SIGUSR2]
};

pub fn is_possible() -> bool {
    io::stdout().is_terminal()
        && io::stdin().is_terminal()
        && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// `options.keys` are those to start with, if any were given.
pub async fn run(
    host: &Host,
    mut options: Options,
    sort: Sort,
    limit: Option<usize>,
) -> Result<ExitCode> {
    let mut ends = Signals::of(&ENDING_SIGNALS.map(SignalKind::from_raw))?;
    let mut stops = Signals::of(&[SignalKind::from_raw(libc::SIGTSTP)])?;
    let asked = std::mem::take(&mut options.keys);
    let mut available = available_keys(host, &asked);
    // The tables are sized for the sites that are asked for now, and have some room for others.
    options.keys =
        available.iter().copied().filter(|key| !key.needs_sites() || asked.contains(key)).collect();
    options.on_demand = true;
    let mut sampler = Sampler::start(host, &options)?;
    sort.check(sampler.sampling())?;
    available.retain(|key| !key.needs_data() || sampler.sampling().source != Source::Counters);
    let by = if asked.is_empty() { vec![first_key(&options, sampler.cgroups())] } else { asked };
    let settings = Settings { available, by, sort, limit, theme: Theme::from_environment() };
    let mut screen =
        Screen::new(settings, sampler.run()?, sampler.cgroups().map(Cgroups::throttling));

    let mut terminal = Terminal::enter()?;
    let mut events = events();
    let mut refresh = interval_at(Instant::now() + REFRESH, REFRESH);
    refresh.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut cpu_so_far = own_cpu();
    let mut outcome = Some(Outcome::Continue);
    loop {
        match outcome {
            Some(Outcome::Quit) => return Ok(ExitCode::SUCCESS),
            Some(Outcome::Suspend) => terminal = terminal.suspend()?,
            _ => {}
        }
        if outcome.is_some() {
            let interest = screen.interest();
            sampler.focus(interest, screen.sink())?;
        }
        // Keys that are held down or pasted get one frame between them.
        if outcome.is_some() && events.is_empty() {
            terminal.0.draw(|frame| screen.draw(frame)).cannot("draw the screen")?;
        }
        outcome = tokio::select! {
            () = ends.received() => Some(Outcome::Quit),
            () = stops.received() => Some(Outcome::Suspend),
            event = events.recv() => Some(match event {
                Some(Event::Key(key)) if key.kind != KeyEventKind::Release => screen.press(key),
                Some(_) => Outcome::Continue,
                None => Outcome::Quit,
            }),
            _ = refresh.tick() => {
                screen.drop_rows();
                sampler.drain(screen.sink())?;
                let lines = sampler.sites().map(|sites| sites.worst_lines(screen.opened_pid(), Some(CACHE_LINES)));
                screen.set_lines(lines.unwrap_or_default());
                let cpu_before = std::mem::replace(&mut cpu_so_far, own_cpu());
                screen.advance(sampler.run()?, cpu_so_far.saturating_sub(cpu_before));
                Some(Outcome::Continue)
            }
            worked = sampler.work(screen.sink()) => worked.map(|()| None)?,
        };
    }
}

/// Samples get every key that this machine allows, so that regrouping needs no new run. CPUs and
/// nodes would multiply the rows, and come only on request.
fn available_keys(host: &Host, asked: &[Key]) -> Vec<Key> {
    let (pids, cgroups) = (host.in_host_pid_namespace(), Cgroups::are_mounted(host));
    let allowed = |key: &Key| {
        (pids || !key.needs_pids() && !key.needs_sites())
            && (cgroups || !key.needs_cgroups())
            && !matches!(key, Key::Cpu | Key::Node)
    };
    let outside_in = [Key::Pod, Key::Container, Key::Cgroup];
    let all = Key::distinct(&[&outside_in, Key::value_variants()].concat());
    all.into_iter().filter(|key| allowed(key) || asked.contains(key)).collect()
}

/// The coarsest key that tells things in scope apart.
fn first_key(options: &Options, cgroups: Option<&Cgroups>) -> Key {
    let any = |fits: fn(&Names) -> bool| {
        cgroups.is_some_and(|all| all.live().any(|cgroup| fits(&cgroup.names.borrow())))
    };
    let scope = &options.scope;
    let wide = scope.pids.is_empty() && scope.cgroups.is_empty();
    if wide && any(|names| names.pod.is_some()) {
        Key::Pod
    } else if wide
        && any(|names| names.container.as_ref().is_some_and(|container| !container.is_unit))
    {
        Key::Container
    } else if options.keys.contains(&Key::Pid) {
        Key::Pid
    } else {
        Key::Comm
    }
}

/// Keys and resizes, until the terminal goes away.
fn events() -> mpsc::Receiver<Event> {
    let (sender, receiver) = mpsc::channel(64);
    std::thread::spawn(move || {
        std::iter::from_fn(|| event::read().ok()).try_for_each(|event| sender.blocking_send(event))
    });
    receiver
}

/// The terminal in full-screen mode, until this is dropped. ratatui also restores it on a panic,
/// before the message is printed.
struct Terminal(DefaultTerminal);

impl Terminal {
    fn enter() -> Result<Self> {
        ratatui::try_init().map(Self).cannot("set up the terminal")
    }

    /// Hands the terminal back to the shell until the process is continued.
    fn suspend(self) -> Result<Self> {
        drop(self);
        kill_process(getpid(), Signal::STOP).cannot("suspend")?;
        Self::enter()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        // After a hang-up there is no terminal to restore.
        _ = self.0.show_cursor();
        _ = ratatui::try_restore();
    }
}
