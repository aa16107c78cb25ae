//! Reads kernel structures at the offsets that the loader found in BTF.

use core::arch::asm;

use aya_ebpf::{
    EbpfContext,
    bindings::bpf_perf_event_data,
    helpers::{
        bpf_get_current_task, bpf_get_current_task_btf, bpf_probe_read_kernel,
        bpf_probe_read_kernel_str_bytes,
    },
    programs::PerfEventContext,
};
use bytemuck::Zeroable;
use memsrc_common::{
    config::{CounterTag, KFUNC_PLACEHOLDER},
    data_src::DataSrc,
    ibs::Registers,
    tables::RawName,
};

const SAMPLE_IP: u64 = 1;
const SAMPLE_ADDR: u64 = 1 << 3;
const SAMPLE_WEIGHT: u64 = 1 << 14;
const SAMPLE_DATA_SRC: u64 = 1 << 15;
const SAMPLE_PHYS_ADDR: u64 = 1 << 19;
const SAMPLE_DATA_PAGE_SIZE: u64 = 1 << 22;

/// A kernel structure. If the verifier knows its type, a read is a load; if not, a helper call.
#[derive(Clone, Copy)]
struct Object {
    address: *const u8,
    typed: bool,
}

impl Object {
    #[inline(always)]
    fn read<T: Zeroable>(self, offset: u32) -> T {
        let member = self.address.wrapping_add(offset as usize).cast::<T>();
        // SAFETY: the verifier checks a typed load against BTF, and the helper cannot fault.
        unsafe {
            if self.typed {
                member.read_volatile()
            } else {
                bpf_probe_read_kernel(member).unwrap_or_else(|_| T::zeroed())
            }
        }
    }

    #[inline(always)]
    fn follow(self, offset: u32) -> Self {
        Self { address: self.read::<usize>(offset) as *const u8, ..self }
    }
}

/// One overflow of a perf event.
#[derive(Clone, Copy)]
pub struct Event(*mut bpf_perf_event_data);

impl Event {
    #[inline(always)]
    pub fn new(context: &PerfEventContext) -> Self {
        Self(context.as_ptr().cast())
    }

    /// The structure that the context really points at.
    #[inline(always)]
    fn kernel_context(self) -> Object {
        let address: *const u8;
        // aya cannot link a kfunc. This is a call to one (source register 2), whose id the
        // loader fills in; where the kernel has none, the loader makes it `r0 = r1`.
        // SAFETY: either instruction takes r1 and touches only the registers named here.
        unsafe {
            asm!(
                ".byte 0x85, 0x20, 0, 0",
                ".long {placeholder}",
                placeholder = const KFUNC_PLACEHOLDER,
                inout("r1") self.0 => _,
                out("r0") address,
                out("r2") _, out("r3") _, out("r4") _, out("r5") _,
            );
        }
        Object { address, typed: config!(layout.typed_context).on() }
    }

    #[inline(always)]
    pub fn period(self) -> u64 {
        if let offset @ 1.. = config!(layout.sample_period) {
            return self.fields().data.read(offset);
        }
        // SAFETY: the verifier turns this into a read of the sample.
        unsafe { (&raw const (*self.0).sample_period).read_volatile() }
    }

    /// Whether the sampled instruction is the kernel's, whose addresses have the top bit set.
    #[inline(always)]
    pub fn in_kernel(self) -> bool {
        self.ip().cast_signed() < 0
    }

    #[inline(always)]
    pub fn ip(self) -> u64 {
        if let offset @ 1.. = config!(layout.sample_ip)
            && let ip @ 1.. = self.fields().read(SAMPLE_IP, offset)
        {
            return ip;
        }
        self.kernel_context().follow(config!(layout.context_regs)).read(config!(layout.regs_ip))
    }

    #[inline(always)]
    pub fn tag(self) -> CounterTag {
        const WAKEUP_EVENTS: u32 = 48;
        let event = self.kernel_context().follow(config!(layout.context_event));
        CounterTag(event.read::<u32>(config!(layout.event_attr) + WAKEUP_EVENTS).wrapping_sub(1))
    }

    /// Only the kernels that need this call it, and none of them has typed reads.
    #[inline(always)]
    pub fn ibs_registers(self) -> Registers {
        let data = Object { typed: false, ..self.fields().data };
        data.follow(config!(layout.sample_raw)).follow(config!(layout.raw_record_frag_data)).read(0)
    }

    #[inline(always)]
    pub fn fields(self) -> Fields {
        let data = self.kernel_context().follow(config!(layout.context_data));
        let valid = if config!(layout.has_sample_flags).on() {
            data.read(config!(layout.sample_flags))
        } else {
            SAMPLE_ADDR | SAMPLE_WEIGHT | SAMPLE_DATA_SRC
        };
        Fields { data, valid }
    }
}

/// The fields of a sample. Those that the driver did not fill hold stack garbage and read as 0.
#[derive(Clone, Copy)]
pub struct Fields {
    data: Object,
    valid: u64,
}

impl Fields {
    #[inline(always)]
    fn read(self, flag: u64, offset: u32) -> u64 {
        if self.valid & flag == 0 { 0 } else { self.data.read(offset) }
    }

    #[inline(always)]
    pub fn data_src(self) -> DataSrc {
        DataSrc(self.read(SAMPLE_DATA_SRC, config!(layout.sample_data_src)))
    }

    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "no PMU has a wider latency")]
    pub fn latency(self) -> u32 {
        self.read(SAMPLE_WEIGHT, config!(layout.sample_weight)) as u32
    }

    #[inline(always)]
    pub fn address(self) -> u64 {
        self.read(SAMPLE_ADDR, config!(layout.sample_addr))
    }

    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "no page has 4 TiB")]
    pub fn page_kib(self) -> u32 {
        (self.read(SAMPLE_DATA_PAGE_SIZE, config!(layout.sample_data_page_size)) >> 10) as u32
    }

    #[inline(always)]
    pub fn physical_address(self) -> Option<u64> {
        let address = self.read(SAMPLE_PHYS_ADDR, config!(layout.sample_phys_addr));
        (address != 0).then_some(address)
    }
}

/// A `task_struct`.
#[derive(Clone, Copy)]
pub struct Task(Object);

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        let typed = config!(layout.typed_task).on();
        // SAFETY: the helpers take no arguments, and the verifier drops the call not taken.
        let address = unsafe {
            if typed {
                bpf_get_current_task_btf().cast_const().cast()
            } else {
                bpf_get_current_task() as *const u8
            }
        };
        Self(Object { address, typed })
    }

    /// A task that a raw tracepoint passed.
    #[inline(always)]
    pub fn at(address: *const u8) -> Self {
        Self(Object { address, typed: false })
    }

    /// The main thread of its process.
    #[inline(always)]
    pub fn leader(self) -> Self {
        Self(self.0.follow(config!(layout.task_group_leader)))
    }

    #[inline(always)]
    pub fn pid(self) -> u32 {
        self.0.read(config!(layout.task_tgid))
    }

    #[inline(always)]
    pub fn tid(self) -> u32 {
        self.0.read(config!(layout.task_pid))
    }

    /// Changes whenever its mappings do, from Linux 6.4.
    #[inline(always)]
    pub fn mapping_sequence(self) -> u32 {
        match config!(layout.mm_lock_seq) {
            0 => 0,
            offset => self.0.follow(config!(layout.task_mm)).read(offset),
        }
    }

    #[inline(always)]
    pub fn start_time(self) -> u64 {
        self.0.read(config!(layout.task_start_time))
    }

    #[inline(always)]
    pub fn name(self) -> RawName {
        self.0.read(config!(layout.task_comm))
    }
}

/// A `struct cgroup` that a raw tracepoint passed.
#[derive(Clone, Copy)]
pub struct Cgroup(Object);

impl Cgroup {
    #[inline(always)]
    pub fn at(address: *const u8) -> Self {
        Self(Object { address, typed: false })
    }

    #[inline(always)]
    pub fn is_v2(self) -> bool {
        let root = self.0.follow(config!(layout.cgroup_root));
        root.read::<u32>(config!(layout.cgroup_root_hierarchy_id)) == 0
    }

    /// A cgroup starts with its own state, which points at the parent's.
    #[inline(always)]
    pub fn parent(self) -> Self {
        Self(self.0.follow(config!(layout.cgroup_state_parent)))
    }

    #[inline(always)]
    pub fn id(self) -> u64 {
        self.0.follow(config!(layout.cgroup_kn)).read(config!(layout.kernfs_node_id))
    }

    /// Ends the name with a NUL. A failure leaves it empty.
    #[inline(always)]
    pub fn read_name(self, into: &mut [u8]) {
        let name =
            self.0.follow(config!(layout.cgroup_kn)).follow(config!(layout.kernfs_node_name));
        // SAFETY: the helper cannot fault.
        _ = unsafe { bpf_probe_read_kernel_str_bytes(name.address, into) };
    }
}
