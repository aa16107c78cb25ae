//! The names that a JIT compiler gives its code in `/tmp/perf-PID.map`.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{BufRead, BufReader, Read},
    rc::Rc,
};

use super::finder::{Finder, Origin};

const LARGEST_FILE: u64 = 1 << 28;

#[derive(Default)]
pub struct PerfMap {
    file: Option<BufReader<std::io::Take<File>>>,
    /// What has been read of a line that is still being written.
    line: Vec<u8>,
    /// Each function's end and name, by its start.
    functions: BTreeMap<u64, (u64, Rc<str>)>,
}

impl PerfMap {
    /// Opens the file unless that is done. A container's goes when the container does.
    pub fn open(&mut self, finder: &mut Finder, pid: u32) {
        if self.file.is_some() {
            return;
        }
        let path = |pid| format!("/tmp/perf-{pid}.map");
        let own_pid =
            matches!(finder.origin, Origin::Live).then(|| finder.host.innermost_pid(pid)).flatten();
        let inside = own_pid.and_then(|own| finder.root_of(pid)?.file(&path(own)));
        self.file = inside
            .or_else(|| finder.file(&path(pid)))
            .map(|file| BufReader::new(file.take(LARGEST_FILE)));
    }

    /// Reads what has been added, and looks `address` up.
    pub fn name(&mut self, address: u64) -> Option<Rc<str>> {
        while self.file.as_mut()?.read_until(b'\n', &mut self.line).is_ok_and(|read| read > 0) {
            let parsed = parse(&String::from_utf8_lossy(&self.line));
            if self.line.ends_with(b"\n") {
                self.line.clear();
            }
            if let Some((start, end, name)) = parsed {
                // Code that was compiled later takes the place of what was there.
                self.functions.extract_if(start..end, |_, _| true).for_each(drop);
                self.functions.insert(start, (end, name));
            }
        }
        let (_, (end, name)) = self.functions.range(..=address).next_back()?;
        (address < *end).then(|| name.clone())
    }
}

/// `START SIZE NAME`, in hex.
fn parse(line: &str) -> Option<(u64, u64, Rc<str>)> {
    let mut words = line.trim().splitn(3, ' ');
    let mut number = || u64::from_str_radix(words.next()?.trim_start_matches("0x"), 16).ok();
    let (start, size) = (number()?, number()?);
    Some((start, start.checked_add(size)?, words.next()?.trim().into()))
}
