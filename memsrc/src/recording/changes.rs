//! The records that say what tasks do. A live run gets the same ones.

use perf_event_open_sys::bindings as sys;

use super::{
    cursor::{ByteOrder, Cursor, Parsed},
    events::Bits,
    frames::Record,
    header::Header,
};
use crate::{
    profile::Lost,
    tasks::{Change, MappedFile, Mapping, RecordedKernel, TaskId},
};

const KERNEL: &str = "[kernel.kallsyms]";

pub(super) fn change(
    Record { kind, misc, mut body, .. }: Record<'_>,
    header: &Header,
) -> Parsed<Option<Change>> {
    let has = |flag: u32| u32::from(misc) & flag != 0;
    let task =
        |body: &mut Cursor<'_>| -> Parsed<_> { Ok(TaskId { pid: body.u32()?, tid: body.u32()? }) };
    Ok(Some(match kind {
        sys::PERF_RECORD_FORK | sys::PERF_RECORD_EXIT => {
            let [pid, ppid, tid, ptid] = [body.u32()?, body.u32()?, body.u32()?, body.u32()?];
            let (child, parent) = (TaskId { pid, tid }, TaskId { pid: ppid, tid: ptid });
            match kind {
                sys::PERF_RECORD_EXIT => Change::Exited(child),
                _ => Change::Forked {
                    child,
                    parent,
                    inherits: !has(sys::PERF_RECORD_MISC_FORK_EXEC),
                },
            }
        }
        sys::PERF_RECORD_COMM => Change::Named {
            task: task(&mut body)?,
            name: body.until_nul().into(),
            by_exec: has(sys::PERF_RECORD_MISC_COMM_EXEC),
        },
        sys::PERF_RECORD_SWITCH | sys::PERF_RECORD_SWITCH_CPU_WIDE
            if !has(sys::PERF_RECORD_MISC_SWITCH_OUT) =>
        {
            let Some((task, cpu)) = header.events.of_other(body)?.origin_of(body) else {
                return Ok(None);
            };
            Change::Switched { cpu, task }
        }
        sys::PERF_RECORD_CGROUP => Change::Cgroup { id: body.u64()?, path: body.text() },
        sys::PERF_RECORD_MMAP | sys::PERF_RECORD_MMAP2 => {
            let (pid, mut mapping) = (task(&mut body)?.pid, mapping(kind, misc, body)?);
            let file = &mut mapping.file;
            match u32::from(misc) & sys::PERF_RECORD_MISC_CPUMODE_MASK {
                sys::PERF_RECORD_MISC_USER => {
                    file.build_id = file
                        .build_id
                        .take()
                        .or_else(|| header.build_id(&file.path).filter(|_| mapping.executable));
                    Change::Mapped { pid, mapping: mapping.into() }
                }
                sys::PERF_RECORD_MISC_KERNEL if file.path.starts_with(KERNEL) => {
                    Change::Kernel(Box::new(RecordedKernel {
                        release: header.machine.kernel.clone(),
                        build_id: file.build_id.take().or_else(|| header.build_id(KERNEL)),
                        code: mapping.start..mapping.end,
                        reference: (file.path[KERNEL.len()..].into(), mapping.offset),
                    }))
                }
                _ => return Ok(None),
            }
        }
        _ => return Ok(None),
    }))
}

fn mapping(kind: u32, misc: u16, mut body: Cursor<'_>) -> Parsed<Mapping<MappedFile>> {
    let has = |flag: u32| u32::from(misc) & flag != 0;
    let (start, size, offset) = (body.u64()?, body.u64()?, body.u64()?);
    let (mut file, mut shared) = (MappedFile::default(), None);
    if kind == sys::PERF_RECORD_MMAP2 {
        let mut identity = body.take_words(3)?;
        if has(sys::PERF_RECORD_MISC_MMAP_BUILD_ID) {
            let length = identity.take(4)?.rest[0];
            file.build_id = Some(identity.take(length.into())?.rest.into());
        } else {
            (file.device, file.inode, file.generation) =
                ((identity.u32()?, identity.u32()?), identity.u64()?, identity.u64()?);
        }
        let (_protection, flags) = (body.u32()?, body.u32()?);
        shared = Some(flags.cast_signed() & libc::MAP_SHARED != 0);
    }
    file.path = body.text();
    // The older record does not say, so only what is always shared counts as that.
    let shared = shared.unwrap_or_else(|| file.is_system_v() || file.path.starts_with("/dev/shm/"));
    Ok(Mapping::new(
        start..start.saturating_add(size),
        offset,
        file,
        !has(sys::PERF_RECORD_MISC_MMAP_DATA),
        shared,
    ))
}

pub(super) fn count_loss(Record { kind, body, .. }: Record<'_>, lost: &mut Lost) -> Parsed<()> {
    match kind {
        sys::PERF_RECORD_THROTTLE => lost.throttled += 1,
        sys::PERF_RECORD_LOST => lost.overrun = lost.overrun.saturating_add(body.word(1)?),
        sys::PERF_RECORD_AUX => {
            let flags = Bits(body.word(2)?);
            lost.truncated += flags.count(sys::PERF_AUX_FLAG_TRUNCATED);
            lost.collisions += flags.count(sys::PERF_AUX_FLAG_COLLISION);
        }
        _ => {}
    }
    Ok(())
}

/// The changes in the records of `cpu`'s live ring, each of which ends in its task and time.
pub fn live_changes(mut bytes: &[u8], cpu: u32, lost: &mut Lost) -> Vec<(u64, Change)> {
    let (header, mut changes) = (Header::default(), Vec::new());
    while let Ok(Some((record, size))) = Record::first(ByteOrder::NATIVE.read(bytes)) {
        _ = count_loss(record, lost);
        let switches_in = record.kind == sys::PERF_RECORD_SWITCH_CPU_WIDE
            && u32::from(record.misc) & sys::PERF_RECORD_MISC_SWITCH_OUT == 0;
        let change = if switches_in || record.kind == sys::PERF_RECORD_SAMPLE {
            let task = record.body.word_from_end(2).ok().map(|word| ByteOrder::NATIVE.halves(word));
            task.map(|[pid, tid]| Change::Switched { cpu, task: TaskId { pid, tid } })
        } else {
            change(record, &header).ok().flatten()
        };
        changes.extend(record.body.word_from_end(1).ok().zip(change));
        bytes = bytes.get(size..).unwrap_or_default();
    }
    changes
}
