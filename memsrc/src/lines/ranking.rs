//! Ranks the contended lines, and names the worst.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use super::{Line, LineId, Lines, Memory, settle, verdict};
use crate::{
    profile::{CacheLine, Code, Offset, Process, Uses, Variable},
    symbols::Locator,
    tasks::Tasks,
};

impl Lines {
    /// Up to `limit` lines that a process that `wanted` picks has touched, and how many more there
    /// are.
    pub fn worst(
        &mut self,
        tasks: &Tasks,
        locator: &mut Locator,
        wanted: impl Fn(&Process) -> bool,
        limit: Option<usize>,
    ) -> (Vec<CacheLine>, usize) {
        self.queue.retain(|waiting| !settle(&mut self.contended, waiting));
        let contended =
            |line: &Line| line.threads.iter().map(|(_, (uses, _))| uses.contended()).sum::<u64>();
        let touched = |line: &Line| {
            line.threads.iter().any(|&(_, (_, process))| wanted(&self.processes[process as usize]))
        };
        let mut ranked: Vec<_> = self.contended.iter().filter(|(_, line)| touched(line)).collect();
        ranked.sort_by_cached_key(|(_, line)| {
            (Reverse(contended(line)), line.address, line.threads.first().map(|(key, _)| *key))
        });
        let cut = ranked.split_off(limit.unwrap_or(usize::MAX).min(ranked.len())).len();
        (
            ranked.into_iter().map(|(&id, line)| self.describe(id, line, tasks, locator)).collect(),
            cut,
        )
    }

    fn describe(
        &self,
        (memory, position): LineId,
        line: &Line,
        tasks: &Tasks,
        locator: &mut Locator,
    ) -> CacheLine {
        let (verdict, evidence) =
            verdict::judge(&line.threads.iter().map(|&(key, (uses, _))| (key, uses)).collect());
        let offsets: BTreeSet<_> = line.threads.iter().map(|&((offset, _), _)| offset).collect();
        let offsets: Vec<_> = offsets
            .into_iter()
            .map(|offset| describe_offset(line, offset, tasks, locator))
            .collect();
        let processes: BTreeSet<_> = line
            .threads
            .iter()
            .map(|&(_, (_, process))| self.processes[process as usize])
            .collect();
        let mut uses = Uses::default();
        for offset in &offsets {
            uses += offset.uses;
        }
        CacheLine {
            address: line.address,
            region: locator.region(tasks, line.data.area),
            shared_offset: matches!(memory, Memory::Shared(_)).then_some(position),
            processes: processes.into_iter().collect(),
            uses,
            latency: line.latency.clone(),
            verdict,
            evidence: evidence.into(),
            offsets,
        }
    }
}

fn describe_offset(line: &Line, offset: u8, tasks: &Tasks, locator: &mut Locator) -> Offset {
    let (mut uses, mut threads) = (Uses::default(), BTreeSet::new());
    for &((_, thread), (own, _)) in line.threads.iter().filter(|((at, _), _)| *at == offset) {
        uses += own;
        threads.insert(thread);
    }
    let mut places = BTreeMap::<_, u64>::new();
    for &((_, address), samples) in line.code.iter().filter(|((at, _), _)| *at == offset) {
        let frames = locator.frames(tasks, address);
        if let (Some(outer), Some(inner)) = (frames.first(), frames.last()) {
            *places.entry((outer.function.clone(), inner.clone())).or_default() += samples;
        }
    }
    let mut code: Vec<_> = places
        .into_iter()
        .map(|((symbol, line), samples)| Code { symbol, line, samples })
        .collect();
    code.sort_by_key(|code| Reverse(code.samples));
    let variable = line.data.linked.and_then(|(file, first)| {
        let (address, names) = (first.wrapping_add(offset.into()), &mut locator.names);
        let start = names.binary(tasks, file).ok()?.variable_at(address)?.start;
        let offset = address - start;
        Some(Variable {
            symbol: names.variable(tasks, file, start),
            offset,
            field: names.field(tasks, file, start, offset),
        })
    });
    let nodes =
        line.nodes.iter().filter(|&&(at, _)| at == offset).map(|&(_, node)| node.into()).collect();
    Offset { byte: offset, variable, uses, threads, nodes, code }
}
