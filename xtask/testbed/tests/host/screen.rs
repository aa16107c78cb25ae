//! The live screen on a real terminal.

use rustix::process::Signal;
use testbed::{eventually, memsrc::command, terminal::Terminal, workload::Workload};

const ENTER: &str = "\x1b[?1049h";
const LEAVE: &str = "\x1b[?1049l";

#[test]
fn shows_a_process_and_its_threads_and_quits() {
    let busy = Workload::start("name=busybody repeat=100000 [ touch=100 sleep=10 ]");
    let mut screen = Terminal::start(command(&format!("top --source faults -p {}", busy.pid())));
    screen.await_output("busybody");
    screen.press("\r");
    screen.await_output("thread");
    screen.press("m");
    screen.await_output("[anon]");
    screen.press("f");
    screen.await_output("SYMBOL");
    screen.press("c");
    screen.await_output("HITM");
    screen.press("q");
    assert!(screen.wait().success() && screen.echoes());
}

#[test]
fn every_signal_leaves_the_terminal_as_it_was() {
    for signal in
        [Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT, Signal::ABORT, Signal::USR1]
    {
        let mut screen = Terminal::start(command("top"));
        screen.await_output(ENTER);
        assert!(!screen.echoes());
        screen.signal(signal);
        screen.await_output(LEAVE);
        assert!(screen.wait().success() && screen.echoes(), "{signal:?}");
    }
}

#[test]
fn ctrl_z_hands_the_terminal_back_until_it_is_continued() {
    let mut screen = Terminal::start(command("top"));
    screen.await_output(ENTER);
    screen.press("\x1a");
    eventually(|| {
        std::fs::read_to_string(format!("/proc/{}/stat", screen.pid())).unwrap().contains(") T ")
    });
    assert!(screen.echoes());
    screen.await_output(LEAVE);
    screen.signal(Signal::CONT);
    screen.await_output("quit");
    assert!(!screen.echoes());
}
