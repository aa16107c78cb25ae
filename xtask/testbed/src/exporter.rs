//! Runs `memsrc serve` and scrapes it.

use std::{
    collections::BTreeMap,
    io::{Read, Write},
    net::TcpStream,
    process::Command,
};

use crate::memsrc::{self, Running};

/// The status and the body of the answer to a request, or `None` if nobody listens.
pub fn request(address: &str, head: &str) -> Option<(u16, Vec<u8>)> {
    let mut stream = TcpStream::connect(address).ok()?;
    stream.write_all(format!("{head}\r\nHost: {address}\r\n\r\n").as_bytes()).unwrap();
    let mut answer = Vec::new();
    // A server that refuses a request resets the connection after its answer.
    _ = stream.read_to_end(&mut answer);
    let body = answer.windows(4).position(|window| window == b"\r\n\r\n")? + 4;
    Some((str::from_utf8(&answer[9..12]).unwrap().parse().unwrap(), answer.split_off(body)))
}

/// The status and the text of a page, or `None` if nobody listens.
pub fn get(address: &str, path: &str) -> Option<(u16, String)> {
    request(address, &format!("GET {path} HTTP/1.0"))
        .map(|(status, body)| (status, String::from_utf8(body).unwrap()))
}

/// Each series of a scrape, by its name with its labels.
#[derive(Debug, Default)]
pub struct Scrape(pub BTreeMap<String, f64>);

impl Scrape {
    /// Scrapes `address`.
    pub fn of(address: &str) -> Self {
        let (status, text) = get(address, "/metrics").unwrap();
        assert_eq!(status, 200);
        let lines = text
            .lines()
            .filter(|line| !line.starts_with('#'))
            .map(|line| line.rsplit_once(' ').unwrap());
        Self(lines.map(|(series, value)| (series.to_owned(), value.parse().unwrap())).collect())
    }

    /// The sum of the series that start with `name` and contain `label`, which is a whole number.
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "they are counts")]
    pub fn count(&self, name: &str, label: &str) -> u64 {
        let series =
            self.0.iter().filter(|(series, _)| series.starts_with(name) && series.contains(label));
        series.map(|(_, value)| *value as u64).sum()
    }
}

/// A running exporter.
pub struct Exporter {
    /// Its process.
    pub process: Running,
    /// Where it listens.
    pub address: String,
}

impl Exporter {
    /// Starts it on a free port of loopback.
    pub fn start(options: &str) -> Self {
        Self::of(&mut memsrc::command(&format!("serve -v --listen 0 {options}")))
    }

    /// Starts a command that has `-v`.
    pub fn of(command: &mut Command) -> Self {
        let mut process = Running::start(command);
        let line = process.await_log("serving http://");
        Self { process, address: line.split('/').nth(2).unwrap().into() }
    }

    /// Its metrics, which may be half a second old.
    pub fn scrape(&self) -> Scrape {
        Scrape::of(&self.address)
    }

    /// Waits until the series that [`Scrape::count`] picks add up to `expected`.
    #[track_caller]
    pub fn await_count(&self, name: &str, label: &str, expected: u64) {
        crate::eventually(|| self.scrape().count(name, label) >= expected);
        assert_eq!(self.scrape().count(name, label), expected);
    }

    /// The status of `/healthz`.
    pub fn health(&self) -> u16 {
        get(&self.address, "/healthz").unwrap().0
    }
}
