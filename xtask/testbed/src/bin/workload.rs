//! A process that does exactly what its arguments say, one step after another.
//!
//! | Step | Does |
//! |---|---|
//! | `name=TEXT` | renames the thread |
//! | `cpu=N` | moves the thread to a CPU |
//! | `memory=NODE` | takes new pages from a node |
//! | `cgroup=FOLDER` | moves the process into a cgroup |
//! | `migrate=FOLDER` | makes a cgroup, moves there, and removes that of the repetition before |
//! | `chase=MEGABYTES` | chases pointers through that much memory, and prints the nanoseconds |
//! | `inject=FILE` | feeds records to the simulated PMU |
//! | `touch=PAGES` | takes that many minor faults |
//! | `read=FILE` | takes a major fault on each page of a file |
//! | `sleep=MILLISECONDS` | sleeps |
//! | `pause` | prints a line, then waits for one or for the end of input |
//! | `time [ … ]` | prints the nanoseconds that the steps take |
//! | `repeat=N [ … ]` | runs the steps N times |
//! | `thread [ … ]` | runs the steps in a new thread |
//! | `fork [ … ]` | runs the steps in a new process, and waits for it |
//! | `turns=N,ROUNDS [ … ] [ … ]` | has N processes run the first steps, then the second in turn |
//! | `exec=PROGRAM …` | becomes that program, with the remaining arguments |
//!
//! In a name or folder, `%` stands for the number of the repetition or of the process, and `#`
//! for a tenth of that.

use std::{
    ffi::CString,
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::process::CommandExt,
    process::Command,
    time::{Duration, Instant},
};

use memmap2::{Advice, Mmap, MmapMut};
use rustix::thread::{CpuSet, sched_setaffinity};
use testbed::{fork, reap};

const PAGE: usize = 4096;
/// Pages are mapped this many at a time, which keeps memory small and the cache warm.
const PAGES_AT_ONCE: usize = 256;

fn main() {
    run(&std::env::args().skip(1).collect::<Vec<_>>(), 0);
}

fn run(mut steps: &[String], index: usize) {
    while let Some(step) = steps.split_off_first() {
        let (verb, value) = step.split_once('=').unwrap_or((step, ""));
        let number = || value.parse::<usize>().unwrap();
        let numbered =
            || value.replace('%', &index.to_string()).replace('#', &(index / 10).to_string());
        match verb {
            "name" => rustix::thread::set_name(&CString::new(numbered()).unwrap()).unwrap(),
            "cpu" => {
                let mut cpus = CpuSet::new();
                cpus.set(number());
                sched_setaffinity(None, &cpus).unwrap();
            }
            "memory" => bind_memory(number()),
            "cgroup" => fs::write(numbered() + "/cgroup.procs", "0").unwrap(),
            "migrate" => {
                fs::create_dir(numbered()).unwrap();
                fs::write(numbered() + "/cgroup.procs", "0").unwrap();
                if index > 0 {
                    fs::remove_dir(value.replace('%', &(index - 1).to_string())).unwrap();
                }
            }
            "chase" => chase(number()),
            "inject" => fs::write("/dev/simpmu", fs::read(value).unwrap()).unwrap(),
            "touch" => touch(number()),
            "read" => read_uncached(value),
            "sleep" => std::thread::sleep(Duration::from_millis(number() as u64)),
            "pause" => {
                println!("paused");
                io::stdin().read_line(&mut String::new()).unwrap();
            }
            "time" => {
                let start = Instant::now();
                run(block(&mut steps), index);
                println!("{}", start.elapsed().as_nanos());
            }
            "repeat" => {
                let body = block(&mut steps);
                (0..number()).for_each(|index| run(body, index));
            }
            "thread" => {
                let body = block(&mut steps);
                std::thread::scope(|scope| drop(scope.spawn(|| run(body, index))));
            }
            "fork" => {
                let body = block(&mut steps);
                fork(|| run(body, index));
                reap();
            }
            "turns" => {
                let (processes, rounds) = value.split_once(',').unwrap();
                let (setup, turn) = (block(&mut steps), block(&mut steps));
                take_turns(processes.parse().unwrap(), rounds.parse().unwrap(), setup, turn);
            }
            "exec" => panic!("{}", Command::new(value).args(steps).exec()),
            _ => panic!("unknown step {step}"),
        }
    }
}

/// Takes the steps between a pair of brackets.
fn block<'a>(steps: &mut &'a [String]) -> &'a [String] {
    let mut depth = 0;
    let end = steps.iter().position(|step| {
        depth += i32::from(step == "[") - i32::from(step == "]");
        depth == 0
    });
    let bracketed = steps.split_off(..=end.unwrap()).unwrap();
    &bracketed[1..bracketed.len() - 1]
}

/// Passes a token round a ring of processes.
fn take_turns(processes: usize, rounds: usize, setup: &[String], turn: &[String]) {
    let (mut previous, first) = io::pipe().unwrap();
    let mut first = Some(first);
    for index in 0..processes {
        let (next, mut own) = io::pipe().unwrap();
        fork(|| {
            drop(first.take());
            run(setup, index);
            for _ in 0..rounds {
                // The end of the pipe, once the ring is broken, ends every process in it.
                if previous.read_exact(&mut [0]).is_err() {
                    return;
                }
                run(turn, index);
                own.write_all(&[0]).unwrap();
            }
        });
        previous = next;
    }
    for _ in 0..rounds {
        first.as_ref().unwrap().write_all(&[0]).unwrap();
        previous.read_exact(&mut [0]).unwrap();
    }
    (0..processes).for_each(|_| reap());
}

fn touch(pages: usize) {
    for first in (0..pages).step_by(PAGES_AT_ONCE) {
        let mut memory = MmapMut::map_anon(PAGES_AT_ONCE.min(pages - first) * PAGE).unwrap();
        memory.advise(Advice::NoHugePage).unwrap();
        memory.iter_mut().step_by(PAGE).for_each(|byte| *std::hint::black_box(byte) = 1);
    }
}

fn chase(megabytes: usize) {
    const STEPS: usize = 5_000_000;
    // A full-period generator makes one cycle through all slots, in no order that can be foreseen.
    let slots = (megabytes << 20) / size_of::<usize>();
    let next: Vec<_> = (0..slots).map(|slot| (slot * 1_664_525 + 1_013_904_223) % slots).collect();
    let start = Instant::now();
    std::hint::black_box((0..STEPS).fold(0, |slot, _| next[slot]));
    println!("{}", start.elapsed().as_nanos());
}

fn read_uncached(path: &str) {
    let file = File::open(path).unwrap();
    file.sync_all().unwrap();
    rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed).unwrap();
    // SAFETY: the test that made the file leaves it alone.
    let memory = unsafe { Mmap::map(&file) }.unwrap();
    memory.advise(Advice::Random).unwrap();
    std::hint::black_box(memory.iter().step_by(PAGE).fold(0, |sum, byte| sum ^ byte));
}

fn bind_memory(node: usize) {
    let nodes: libc::c_ulong = 1 << node;
    // SAFETY: the mask has as many bits as is said.
    let failed =
        unsafe { libc::syscall(libc::SYS_set_mempolicy, libc::MPOL_BIND, &raw const nodes, 64) };
    assert_eq!(failed, 0);
}
