//! What the loader tells the kernel program before it is verified. The verifier sees these
//! values as constants and removes the code that they switch off.

use bytemuck::{Pod, Zeroable};

use crate::{Level, Op, ibs::Quirks};

/// A `bool` that may cross the kernel boundary.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(transparent)]
pub struct Switch(u8);

impl Switch {
    /// Whether it is set.
    #[inline(always)]
    pub const fn on(self) -> bool {
        self.0 != 0
    }
}

impl From<bool> for Switch {
    fn from(on: bool) -> Self {
        Self(on.into())
    }
}

/// The immediate of the call that the loader points at `bpf_cast_to_kern_ctx`.
pub const KFUNC_PLACEHOLDER: i32 = 0x6b66_756e;

/// The program's settings.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Config {
    /// The loader's process, for [`Scope::command`].
    pub loader: Loader,
    /// Where the running kernel keeps things.
    pub layout: Layout,
    /// The size of a memory block as a power of two, or 0 where a page's node tells nothing.
    pub block_shift: u32,
    /// What rows are keyed by.
    pub keys: Keys,
    /// Which samples count.
    pub scope: Scope,
    /// What is kept of where samples were taken.
    pub spots: Spots,
    /// Whether to count runs, which tell at a fixed period how many samples were skipped.
    pub count_runs: Switch,
    /// For the raw registers of IBS.
    pub ibs: Quirks,
    /// Rounds the size up to the alignment.
    pub padding: [u8; 5],
}

/// What the samples of a plain counter count as, in the form of its `wakeup_events`. That field
/// is free, and the kernel rewrites others, such as the type.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CounterTag(pub u32);

impl CounterTag {
    const LEVELS: u32 = 16;

    /// For loads of that level, or the event with that index.
    pub const fn new(op: Op, level: Level) -> Self {
        Self(matches!(op, Op::Load) as u32 * Self::LEVELS + level as u32)
    }

    /// The inverse of [`Self::new`].
    #[inline(always)]
    pub const fn parts(self) -> (Op, Level) {
        const { assert!(Level::ALL.len() == Self::LEVELS as usize) };
        let level = Level::ALL[(self.0 % Self::LEVELS) as usize];
        (if self.0 < Self::LEVELS { Op::Event } else { Op::Load }, level)
    }
}

/// The loader as its own PID namespace knows it.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Loader {
    /// The device of the namespace's file, as the kernel encodes it.
    pub namespace_device: u64,
    /// The inode of that file.
    pub namespace_inode: u64,
    /// The PID there.
    pub pid: u64,
}

/// Byte offsets from the kernel's BTF, and the ways in which this kernel can be read.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
#[expect(missing_docs, reason = "each offset is named after its structure and member")]
pub struct Layout {
    pub context_data: u32,
    pub context_regs: u32,
    pub regs_ip: u32,
    pub sample_flags: u32,
    pub sample_data_src: u32,
    pub sample_weight: u32,
    pub sample_phys_addr: u32,
    pub sample_addr: u32,
    /// 0 but on POWER, whose registers have the address of the interrupt.
    pub sample_ip: u32,
    /// 0 on x86-64, for which the place of the period in the context is compiled in.
    pub sample_period: u32,
    pub sample_raw: u32,
    pub raw_record_frag_data: u32,
    pub context_event: u32,
    pub event_attr: u32,
    pub task_mm: u32,
    /// 0 before Linux 6.4.
    pub mm_lock_seq: u32,
    pub sample_data_page_size: u32,
    pub task_pid: u32,
    pub task_tgid: u32,
    pub task_comm: u32,
    pub task_start_time: u32,
    pub task_group_leader: u32,
    pub cgroup_root: u32,
    pub cgroup_root_hierarchy_id: u32,
    pub cgroup_state_parent: u32,
    pub cgroup_kn: u32,
    pub kernfs_node_id: u32,
    pub kernfs_node_name: u32,
    /// Fields of a sample are valid only if flagged. Before Linux 6.1 they are preset instead.
    pub has_sample_flags: Switch,
    /// The sample can be read with plain loads, from Linux 6.2.
    pub typed_context: Switch,
    /// The current task can be read with plain loads, from Linux 5.11.
    pub typed_task: Switch,
    /// Rounds the size up to the alignment.
    pub padding: u8,
}

/// The parts of a [`RowKey`](crate::tables::RowKey) to fill.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Keys {
    /// The PID, its start time and its name.
    pub process: Switch,
    /// The cgroup's id.
    pub cgroup: Switch,
    /// Any of those below.
    pub detailed: Switch,
    /// The thread's id.
    pub tid: Switch,
    /// The thread's name.
    pub thread_name: Switch,
    /// The CPU.
    pub cpu: Switch,
    /// The CPU's node.
    pub node: Switch,
}

/// The tables of [`crate::spots`]. Sizes are powers of two, and 0 leaves a table out.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Spots {
    /// The size of the spot table.
    pub spot_bits: u8,
    /// The size of the stack table.
    pub stack_bits: u8,
    /// Whether samples have the size of their page.
    pub page_size: Switch,
}

/// Conditions that a sample must meet.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Scope {
    /// Any of those below.
    pub any: Switch,
    /// Its process has its bit set in the PID table.
    pub pids: Switch,
    /// The loader's child, once it execs, and all its descendants get that bit.
    pub command: Switch,
    /// Its task is under one of the cgroups in the table of them.
    pub cgroups: Switch,
    /// It is not from the kernel. Only for IBS, which cannot exclude either mode itself.
    pub drop_kernel: Switch,
    /// It is not from user space.
    pub drop_user: Switch,
}
