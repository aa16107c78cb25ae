//! Snapshots of the screen, on made-up samples.

use memsrc_common::{Level, Op};
use ratatui::{
    Terminal,
    backend::TestBackend,
    buffer::Buffer,
    crossterm::event::KeyCode,
    style::{Color, Modifier},
};

use super::*;
use crate::{
    error::Kind,
    profile::{Cgroup, Container, Names, Pod, Source},
    views::tests::{add, process, run},
};

fn thread(pod: Option<&str>, container: &str, pid: u32, name: &str, thread: u32) -> Owner {
    let cgroup =
        Cgroup::new(pid.into(), Some(format!("/{}/{container}", pod.unwrap_or("system.slice"))));
    let pod = pod.and_then(|pod| pod.split_once('/'));
    cgroup.names.replace(Names {
        container: Some(
            Container { name: Some(container.into()), id: None, is_unit: pod.is_none() }.into(),
        ),
        pod: pod.map(|(namespace, name)| {
            Pod { namespace: Some(namespace.into()), name: Some(name.into()), uid: String::new() }
                .into()
        }),
    });
    let thread_name = Some(format!("worker-{thread}").as_bytes().into());
    Owner { cgroup: Some(cgroup), tid: Some(pid + thread), thread_name, ..process(pid, name) }
}

fn screen(run: Run, colour: bool) -> Screen {
    let available = vec![Key::Pod, Key::Container, Key::Cgroup, Key::Pid, Key::Tid, Key::Comm];
    Screen::new(
        Settings {
            available,
            by: vec![Key::Pod],
            sort: Sort::Wait,
            limit: None,
            theme: Theme { colour },
        },
        run,
        None,
    )
}

fn advance(screen: &mut Screen) {
    let mut run = screen.timeline.run.clone();
    run.duration += Duration::from_secs(1);
    screen.advance(run, Duration::from_millis(3));
}

/// A minute on a node where a batch job starts halfway through.
fn node(colour: bool) -> Screen {
    let mut screen = screen(Run { duration: Duration::ZERO, ..run(Source::Ibs) }, colour);
    let load = |samples, level, latency| (samples, Op::Load, level, latency);
    for second in 0..60 {
        let noisy = u32::from(second >= 30);
        for worker in 0..2 {
            let loads = [
                load(700, Level::L1, 0),
                load(90, Level::L2, 14),
                load(70, Level::L3, 50),
                load(20 + 60 * noisy, Level::Dram, 240),
                load(30 * worker, Level::PeerCache, 150),
            ];
            add(
                screen.sink(),
                thread(Some("shop/checkout-7d9f"), "app", 812, "java", worker),
                &loads,
            );
        }
        add(
            screen.sink(),
            thread(Some("shop/checkout-7d9f"), "envoy", 900, "envoy", 0),
            &[load(200, Level::L1, 0), load(9, Level::L3, 45)],
        );
        if noisy == 1 {
            let loads = [
                load(480, Level::L1, 0),
                load(60, Level::Lfb, 90),
                load(400, Level::Dram, 300),
                load(120, Level::RemoteDram, 520),
            ];
            add(
                screen.sink(),
                thread(Some("batch/reindex-x2k"), "job", 4000, "reindex", 0),
                &loads,
            );
        }
        add(
            screen.sink(),
            thread(None, "evil\x1b[2J.service", 77, "\x07\u{9b}", 0),
            &[load(9, Level::L2, 14)],
        );
        advance(&mut screen);
    }
    screen
}

fn press(screen: &mut Screen, keys: &str) {
    for key in keys.chars() {
        let code = match key {
            '\n' => KeyCode::Enter,
            '\x1b' => KeyCode::Esc,
            _ => KeyCode::Char(key),
        };
        screen.press(code.into());
    }
}

fn frame(screen: &mut Screen, width: u16, height: u16) -> Buffer {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    terminal.draw(|frame| screen.draw(frame)).unwrap().buffer.clone()
}

fn text(screen: &mut Screen, width: u16, height: u16) -> String {
    let frame = frame(screen, width, height);
    let lines = frame
        .content
        .chunks(width.into())
        .map(|cells| cells.iter().map(ratatui::buffer::Cell::symbol).collect::<String>());
    let text = lines.map(|line| line.trim_end().to_owned()).collect::<Vec<_>>().join("\n");
    assert!(!text.contains(|c: char| c != '\n' && c.is_control()));
    text
}

#[test]
fn pods_small_and_large() {
    insta::assert_snapshot!("pods_80x24", text(&mut node(false), 80, 24));
    insta::assert_snapshot!("pods_200x60", text(&mut node(false), 200, 60));
}

#[test]
fn enter_leads_from_a_pod_to_its_threads_and_escape_leads_back() {
    let mut screen = node(false);
    let first = text(&mut screen, 80, 24);
    let pages = ["j\n", "\n\n\n"].map(|keys| {
        press(&mut screen, keys);
        text(&mut screen, 80, 24)
    });
    insta::assert_snapshot!(pages.join("\n\n"));
    press(&mut screen, "\x1b\x1b\x1b\x1bk");
    assert_eq!(text(&mut screen, 80, 24), first);
}

#[test]
fn regrouped_sorted_filtered_and_over_the_whole_run() {
    let mut screen = node(false);
    press(&mut screen, "gssw/ EV\n");
    insta::assert_snapshot!(text(&mut screen, 100, 12));
}

#[test]
fn faults_after_a_fallback_and_their_help() {
    let fallback = Some(Kind::Unsupported.because("the reason").remedy("The remedy."));
    let mut screen = screen(Run { fallback, ..run(Source::Faults) }, false);
    add(
        screen.sink(),
        thread(None, "cron.service", 5, "cron", 0),
        &[(40, Op::Fault, Level::Dram, 0), (9, Op::Fault, Level::Io, 0)],
    );
    advance(&mut screen);
    let pages = ["g", "?"].map(|keys| {
        press(&mut screen, keys);
        text(&mut screen, 80, 18)
    });
    insta::assert_snapshot!(pages.join("\n\n"));
}

#[test]
fn a_pause_holds_the_picture_and_loses_nothing() {
    let mut screen = node(false);
    press(&mut screen, "wp");
    let (before, samples) = (text(&mut screen, 80, 24), screen.take_report().total.samples());
    add(screen.sink(), process(1, "late"), &[(5, Op::Load, Level::Dram, 200)]);
    advance(&mut screen);
    assert!(before.contains("PAUSED") && text(&mut screen, 80, 24) == before);
    press(&mut screen, "p");
    assert_eq!(screen.take_report().total.samples(), samples + 5);
}

#[test]
fn no_background_is_painted_and_no_color_means_none() {
    for colour in [true, false] {
        let cells = frame(&mut node(colour), 120, 40).content;
        assert!(cells.iter().all(|cell| cell.bg == Color::Reset));
        assert_eq!(cells.iter().any(|cell| cell.fg != Color::Reset), colour);
        assert!(
            cells.iter().any(|cell| cell.symbol() == "~" && cell.modifier.contains(Modifier::DIM))
        );
    }
}

#[test]
fn any_keys_at_any_size_leave_a_way_out() {
    let (mut screen, mut random) = (node(true), fastrand::Rng::with_seed(1));
    for _ in 0..300 {
        press(
            &mut screen,
            &random
                .choice("jkgGsSwp/?e\n\n\n\x1b".chars().collect::<Vec<_>>())
                .unwrap()
                .to_string(),
        );
        let text = text(&mut screen, random.u16(20..130), random.u16(2..45));
        assert!(
            ["q quit", "Esc clears", "Any key"].iter().any(|hint| text.contains(hint)),
            "{text}"
        );
    }
}

#[test]
fn endless_churn_keeps_totals_and_bounds_memory() {
    let mut screen = screen(run(Source::Faults), false);
    for second in 0..20 {
        for pid in second * 5000..(second + 1) * 5000 {
            let cgroup = Some(Cgroup::new(pid.into(), None));
            add(
                screen.sink(),
                Owner { cgroup, ..process(pid, "brief") },
                &[(1, Op::Fault, Level::Dram, 0)],
            );
        }
        advance(&mut screen);
    }
    let tallies: Vec<_> =
        screen.timeline.records().map(|(_, record)| record.tally(Span::Whole).samples()).collect();
    assert!(!tallies.contains(&0));
    assert!(tallies.len() < 50_000, "{}", tallies.len());
    assert_eq!(
        tallies.iter().sum::<u64>() + screen.timeline.overflow(Span::Whole).samples(),
        100_000
    );
}

#[test]
fn a_name_that_comes_late_replaces_the_id() {
    let (mut screen, owner) =
        (screen(run(Source::Ibs), false), thread(Some("shop/late"), "app", 1, "app", 0));
    let names = &owner.cgroup.clone().unwrap().names;
    let pod = Some(Pod { namespace: None, name: None, uid: "0123".into() }.into());
    let complete = names.replace(Names { pod, container: None });
    for (expected, names_then) in [("›0123", complete), ("›shop/late", Names::default())] {
        add(screen.sink(), owner.clone(), &[(1, Op::Load, Level::Dram, 200)]);
        advance(&mut screen);
        assert!(text(&mut screen, 80, 24).contains(expected));
        names.replace(names_then);
    }
}

#[test]
fn the_cursor_stays_on_a_row_that_goes_quiet() {
    let mut screen = node(false);
    press(&mut screen, "gggj");
    let chosen = screen.page.chosen.clone();
    advance(&mut screen);
    assert!(
        text(&mut screen, 80, 24)
            .lines()
            .any(|line| line.starts_with('›') && line.contains("java"))
    );
    press(&mut screen, "\n");
    assert_eq!(screen.trail[0].chosen, chosen);
}
