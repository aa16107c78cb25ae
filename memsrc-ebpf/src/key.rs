//! Says who the current sample belongs to.

use aya_ebpf::helpers::{
    bpf_get_current_cgroup_id, bpf_get_numa_node_id, bpf_get_smp_processor_id,
};
use memsrc_common::tables::RowKey;

use crate::{kernel::Task, tables::MIX};

/// The parts of a key that were asked for, and their hash.
#[derive(Default)]
pub struct HashedKey {
    pub key: RowKey,
    pub hash: u64,
}

impl HashedKey {
    /// The parts that fill the key's first [`RowKey::COMMON_WORDS`].
    #[inline(always)]
    pub fn common(task: Task) -> Self {
        let mut this = Self::default();
        if config!(keys.cgroup).on() {
            // SAFETY: the helper takes no arguments.
            this.key.cgroup = unsafe { bpf_get_current_cgroup_id() };
            this.mix(this.key.cgroup);
        }
        if config!(keys.process).on() {
            let leader = task.leader();
            let (pid, started, name) = (task.pid(), leader.start_time(), leader.name());
            (this.key.pid, this.key.started, this.key.process_name) = (pid, started, name);
            this.mix(started ^ name[0]);
            this.mix(name[1] ^ u64::from(pid));
        }
        this
    }

    /// With the other parts too.
    #[inline(always)]
    pub fn detailed(mut self, task: Task) -> Self {
        if config!(keys.tid).on() {
            self.key.tid = task.tid();
        }
        if config!(keys.thread_name).on() {
            self.key.thread_name = task.name();
        }
        if config!(keys.cpu).on() {
            // SAFETY: the helper takes no arguments.
            self.key.cpu = unsafe { bpf_get_smp_processor_id() };
        }
        if config!(keys.node).on() {
            self.key.node = this_node();
        }
        self.mix(self.key.tid.into());
        for index in RowKey::COMMON_WORDS..RowKey::WORDS {
            self.mix(self.key.words()[index]);
        }
        self
    }

    #[inline(always)]
    fn mix(&mut self, word: u64) {
        self.hash = (self.hash ^ word).wrapping_mul(MIX);
    }
}

#[inline(always)]
#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "a small number")]
pub fn this_node() -> u32 {
    // SAFETY: the helper takes no arguments.
    unsafe { bpf_get_numa_node_id() as u32 }
}
