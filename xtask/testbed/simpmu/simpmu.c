// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * A simulated memory-sampling PMU, for test guests only.
 *
 * Each record written to /dev/simpmu is one access on the writer's CPU. It reaches the events
 * there through perf_event_overflow(), in a real NMI. The value of the simulation is in being
 * strict: it refuses what real drivers refuse, misbehaves where they do, and leaves poison in
 * every field that they leave unwritten.
 */
#include <asm/apic.h>
#include <asm/nmi.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/perf_event.h>
#include <linux/sched/task_stack.h>
#include <linux/slab.h>
#include <linux/uaccess.h>
#include <linux/version.h>

#include "models.h"

#define HAS_SAMPLE_FLAGS (LINUX_VERSION_CODE >= KERNEL_VERSION(6, 1, 0))

/* As `Record` in ../src/pmu.rs. */
struct record {
	u64 data_src;
	u64 address; /* 0: the hardware has none */
	u64 ip; /* 0: where the writer is */
	u64 ibs_data2;
	u64 ibs_data3;
	u32 period; /* used at a frequency; a fixed period overrides it */
	u16 latency;
	u16 flags;
};

#define IN_KERNEL 1
#define SKIPPED 2 /* counted, but the handler never runs, as under bpf_prog_active */
#define SKIDDED 4 /* made in user space, and interrupted in the kernel */
#define DROPPED 8 /* a PEBS collision as on Haswell, or a POWER sample of a reserved type */
#define PERF_HES_UNARMED 0x80

#define MAX_COUNTERS 4
#define LARGE_PEBS_BATCH 16
#define IBS_CNT_CTL BIT_ULL(19)
#define IBS_L3MISSONLY BIT_ULL(16)
#define IBS_CAPS 0xbff /* of Zen 4 */
/* Read as data_src, this is a load from DRAM. */
#define POISON 0x1a29081042ULL
#if HAS_SAMPLE_FLAGS
#define ADDRESS_FIELDS (PERF_SAMPLE_ADDR | PERF_SAMPLE_PHYS_ADDR | PERF_SAMPLE_DATA_PAGE_SIZE)
#else
#define ADDRESS_FIELDS (PERF_SAMPLE_ADDR | PERF_SAMPLE_PHYS_ADDR)
#endif
#define TRANSACTION_CYCLES 7777

#include "spe.h"

struct cpu_state {
	struct perf_event *events[MAX_COUNTERS];
	const struct record *pending;
	struct perf_raw_record raw;
	struct {
		u32 caps;
		u64 control, ip, data, data2, data3, linear, physical;
	} __packed ibs;
};

static DEFINE_PER_CPU(struct cpu_state, cpu_state);

static char *model;
module_param(model, charp, 0);
/* The addresses of functions that are not exported. */
static unsigned long overflow, callchain, log_lost;
module_param_named(perf_event_overflow, overflow, ulong, 0);
module_param_named(perf_callchain, callchain, ulong, 0);
module_param_named(perf_log_lost_samples, log_lost, ulong, 0);

static struct core *core_of(struct perf_event *event)
{
	return container_of(event->pmu, struct core, pmu);
}

static bool is_loads(struct perf_event *event)
{
	return event->attr.config == core_of(event)->loads;
}

static bool is_aux(struct perf_event *event)
{
	return core_of(event)->needs_aux && event->attr.config == AUX_EVENT;
}

static int check_ibs(struct perf_event *event)
{
	if (event->attr.config & ~(IBS_CNT_CTL | IBS_L3MISSONLY))
		return -EINVAL;
	if (event->group_leader != event || !is_sampling_event(event))
		return -EINVAL;
	if (!event->attr.freq && event->attr.sample_period % 16)
		return -EINVAL;
	return 0;
}

static int check_core(struct perf_event *event)
{
	struct core *core = core_of(event);
	struct perf_event_attr *attr = &event->attr;

	if (core->cpu != ANY_CPU && event->cpu != core->cpu)
		return -ENOENT;
	if (is_aux(event))
		return 0;
	if (!attr->config || (!is_loads(event) && attr->config != core->stores))
		return -EINVAL;
	if (core->family == POWER)
		return attr->precise_ip ? -EOPNOTSUPP : 0;
	if (!is_loads(event))
		return 0;
	if (attr->config1 < 3 || attr->config1 > 0xffff)
		return -EINVAL;
	if (core->needs_aux && attr->precise_ip == 3)
		return -EINVAL;
	if (core->needs_aux && (attr->sample_type & PERF_SAMPLE_DATA_SRC) &&
	    !is_aux(event->group_leader))
		return -ENODATA;
	return 0;
}

static int event_init(struct perf_event *event)
{
	enum family family = core_of(event)->family;
	bool generic = event->attr.type == PERF_TYPE_HARDWARE || event->attr.type == PERF_TYPE_HW_CACHE;

	if (event->attr.type != event->pmu->type && !(generic && family == COUNTERS))
		return -ENOENT;
	if (event->cpu < 0)
		return -EINVAL;
#if !HAS_SAMPLE_FLAGS
	if ((family == IBS || event->attr.precise_ip) && event->attr.sample_type & PERF_SAMPLE_CALLCHAIN)
		event->attr.sample_type |= __PERF_SAMPLE_CALLCHAIN_EARLY;
#endif
	/* As on AMD, the last level has no generic event. */
	if (event->attr.type == PERF_TYPE_HW_CACHE && (u8)event->attr.config == PERF_COUNT_HW_CACHE_LL)
		return -ENOENT;
	if (family == COUNTERS)
		return event->attr.precise_ip ? -EOPNOTSUPP : 0;
	if (family == SPE) {
		event->destroy = trace_destroy;
		return event->attr.freq || event->attr.sample_period % 256 ? -EINVAL : 0;
	}
	return family == IBS ? check_ibs(event) : check_core(event);
}

static void event_start(struct perf_event *event, int flags)
{
	event->hw.state = 0;
	if (core_of(event)->family == SPE)
		trace_begin(event);
}

static void event_stop(struct perf_event *event, int flags)
{
	event->hw.state = PERF_HES_STOPPED | PERF_HES_UPTODATE;
	if (core_of(event)->family == SPE)
		trace_stop();
}

static int event_add(struct perf_event *event, int flags)
{
	struct cpu_state *state = this_cpu_ptr(&cpu_state);
	/* POWER's loads and stores name the same counter. */
	int counters = core_of(event)->family == IBS || core_of(event)->family == POWER ? 1 : MAX_COUNTERS;
	int i;

	for (i = 0; i < counters; i++) {
		if (state->events[i])
			continue;
		event->hw.idx = i;
		event->hw.state = PERF_HES_STOPPED;
		if (flags & PERF_EF_START)
			event_start(event, flags);
		state->events[i] = event;
		return 0;
	}
	return -ENOSPC;
}

static void event_del(struct perf_event *event, int flags)
{
	event_stop(event, flags);
	this_cpu_ptr(&cpu_state)->events[event->hw.idx] = NULL;
}

static void event_read(struct perf_event *event)
{
}

/* POWER lets some of the kernel's through. Its driver drops them if it is asked for the IP. */
static bool excludes_kernel(struct perf_event *event)
{
	return event->attr.exclude_kernel &&
	       (core_of(event)->family != POWER || event->attr.sample_type & PERF_SAMPLE_IP);
}

/* Whether the hardware would count this access for this event. */
static bool counts(struct perf_event *event, const struct record *record)
{
	union perf_mem_data_src word = { .val = record->data_src };
	struct perf_event_attr *attr = &event->attr;

	if (event->hw.state & PERF_HES_STOPPED || is_aux(event))
		return false;
	if (core_of(event)->family == IBS)
		return !(attr->config & IBS_L3MISSONLY) ||
		       word.mem_lvl & (PERF_MEM_LVL_LOC_RAM | PERF_MEM_LVL_REM_RAM1);
	if (record->flags & IN_KERNEL ? excludes_kernel(event) : attr->exclude_user)
		return false;
	/* `data_src` is an event with its unit mask, or above bit 32 the type of a generic one. */
	if (core_of(event)->family == COUNTERS && attr->config1 && attr->config1 != record->address)
		return false;
	if (core_of(event)->family == COUNTERS && attr->type == PERF_TYPE_RAW)
		return (u8)attr->config == (u8)word.val && (attr->config & word.val & 0xff00);
	if (core_of(event)->family == COUNTERS)
		return word.val == ((u64)attr->type << 32 | attr->config);
	if (!is_loads(event))
		return word.mem_op & PERF_MEM_OP_STORE;
	if (core_of(event)->family == PEBS && record->latency <= attr->config1)
		return false;
	return word.mem_op & PERF_MEM_OP_LOAD;
}

/* Large PEBS: only the last record of each batch goes through perf_event_overflow(). */
static bool stays_in_batch(struct perf_event *event)
{
	struct perf_event_attr *attr = &event->attr;

	if (core_of(event)->family != PEBS || attr->freq || (attr->wakeup_events && !attr->watermark))
		return false;
	return ++event->hw.extra_reg.config % LARGE_PEBS_BATCH;
}

static void set_flag(struct perf_sample_data *data, u64 flag)
{
#if HAS_SAMPLE_FLAGS
	data->sample_flags |= flag;
#endif
}

static void set_weight(struct perf_sample_data *data, u64 wanted, u32 cycles)
{
#if HAS_SAMPLE_FLAGS
	if (wanted & PERF_SAMPLE_WEIGHT) {
		data->weight.full = cycles;
	} else if (wanted & PERF_SAMPLE_WEIGHT_STRUCT) {
		data->weight.var1_dw = cycles;
		data->weight.var2_w = cycles + 20;
	} else {
		return;
	}
	set_flag(data, PERF_SAMPLE_WEIGHT_TYPE);
#else
	if (wanted & PERF_SAMPLE_WEIGHT)
		data->weight = cycles;
#endif
}

static void set_registers(const struct record *record, struct perf_sample_data *data)
{
	struct cpu_state *state = this_cpu_ptr(&cpu_state);

	memset(&state->ibs, 0xa5, sizeof(state->ibs));
	state->ibs.caps = IBS_CAPS;
	state->ibs.data2 = record->ibs_data2;
	state->ibs.data3 = record->ibs_data3 | (u64)record->latency << 32;
	state->ibs.linear = record->address;
	state->raw = (struct perf_raw_record){ .frag = { .size = sizeof(state->ibs), .data = &state->ibs } };
	data->raw = &state->raw;
}

/* Fills the memory fields that the real driver would, and no others. */
static void fill(struct perf_event *event, const struct record *record,
		 struct perf_sample_data *data)
{
	union perf_mem_data_src word = { .val = record->data_src };
	struct core *core = core_of(event);
	u64 wanted = event->attr.sample_type;
	bool load = word.mem_op & PERF_MEM_OP_LOAD;

	if (core->family == COUNTERS)
		return;
	if (core->family == IBS) {
		/* Linux 5.10's driver fills none of them, and passes the registers on. */
		if (!HAS_SAMPLE_FLAGS && wanted & PERF_SAMPLE_RAW)
			set_registers(record, data);
		if (!HAS_SAMPLE_FLAGS || !(word.mem_op & (PERF_MEM_OP_LOAD | PERF_MEM_OP_STORE)))
			return;
		if (load && !(word.mem_lvl & PERF_MEM_LVL_L1))
			set_weight(data, wanted, record->latency);
	} else if (core->family == PEBS && !event->attr.precise_ip) {
		return;
	} else if (load || !core->stores_weigh_transactions) {
		set_weight(data, wanted, record->latency);
	} else {
		set_weight(data, wanted, TRANSACTION_CYCLES);
	}
	if (core->stores_say_load)
		word.mem_op = PERF_MEM_OP_LOAD;
	if (core->family == POWER)
		word.mem_op |= PERF_MEM_OP_NA;
	if (wanted & PERF_SAMPLE_DATA_SRC) {
		data->data_src = word;
		set_flag(data, PERF_SAMPLE_DATA_SRC);
	}
	if (wanted & ADDRESS_FIELDS && (record->address || core->family != IBS)) {
		data->addr = record->address ?: core->family == POWER ? ~0ULL : 0;
		set_flag(data, PERF_SAMPLE_ADDR);
	}
}

/* The drivers of PEBS and IBS unwind from the interrupt, not from the sampled instruction. */
static void fill_callchain(struct perf_event *event, struct perf_sample_data *data,
			   struct pt_regs *interrupt)
{
	struct perf_callchain_entry *(*unwind)(struct perf_event *, struct pt_regs *) = (void *)callchain;

	if (!(event->attr.sample_type & PERF_SAMPLE_CALLCHAIN))
		return;
	if (core_of(event)->family != IBS && !event->attr.precise_ip)
		return;
	data->callchain = unwind(event, interrupt);
	set_flag(data, PERF_SAMPLE_CALLCHAIN);
#if LINUX_VERSION_CODE >= KERNEL_VERSION(6, 3, 0)
	data->dyn_size += (1 + data->callchain->nr) * sizeof(u64);
#endif
}

static void drop(struct perf_event *event)
{
	if (core_of(event)->family == PEBS) {
		((void (*)(struct perf_event *, u64))log_lost)(event, 1);
		event->hw.state |= event->attr.freq ? 0 : PERF_HES_UNARMED;
	}
#if HAS_SAMPLE_FLAGS
	if (core_of(event)->family == POWER)
		atomic64_inc(&event->lost_samples);
#endif
}

static void deliver(struct perf_event *event, const struct record *record,
		    struct perf_sample_data *data, struct pt_regs *regs, struct pt_regs *interrupt)
{
	int (*overflowed)(struct perf_event *, struct perf_sample_data *, struct pt_regs *) =
		(void *)overflow;
	u64 period = event->attr.freq ? record->period : event->attr.sample_period;

	/* Without cnt_ctl IBS counts cycles, which are no measure of accesses. */
	if (core_of(event)->family == IBS && event->attr.freq && !(event->attr.config & IBS_CNT_CTL))
		period *= 3;
	local64_add(period, &event->count);
	if (record->flags & DROPPED)
		return drop(event);
	if (record->flags & SKIPPED || event->hw.state & PERF_HES_UNARMED || stays_in_batch(event))
		return;
	perf_sample_data_init(data, 0, period);
	fill(event, record, data);
	fill_callchain(event, data, interrupt);
	if (overflowed(event, data, regs))
		event_stop(event, 0);
}

static int on_nmi(unsigned int type, struct pt_regs *interrupted)
{
	struct cpu_state *state = this_cpu_ptr(&cpu_state);
	const struct record *record = READ_ONCE(state->pending);
	struct pt_regs regs = *interrupted;
	struct perf_sample_data data;
	int i;

	if (!record)
		return NMI_DONE;
	/* The writer's own registers give the sample a real call stack. */
	if (!(record->flags & IN_KERNEL))
		regs = *task_pt_regs(current);
	regs.ip = record->ip ?: regs.ip;
	regs.flags |= PERF_EFLAGS_EXACT;
	/* Every counter costs the same whether it is in use or not, which keeps benchmarks fair. */
	for (i = 0; i < MAX_COUNTERS; i++) {
		memset64((u64 *)&data, POISON, sizeof(data) / sizeof(u64));
		barrier_data(&data);
		if (state->events[i] && core_of(state->events[i])->family == SPE)
			trace_record(state->events[i], record, regs.ip);
		else if (state->events[i] && counts(state->events[i], record))
			deliver(state->events[i], record, &data, &regs,
				record->flags & SKIDDED ? interrupted : &regs);
	}
	WRITE_ONCE(state->pending, NULL);
	return NMI_HANDLED;
}

static ssize_t inject(struct file *file, const char __user *buffer, size_t size, loff_t *position)
{
	struct cpu_state *state;
	struct record record;
	size_t done;

	if (size % sizeof(record))
		return -EINVAL;
	for (done = 0; done < size; done += sizeof(record)) {
		if (copy_from_user(&record, buffer + done, sizeof(record)))
			return -EFAULT;
		/* The tick stops and restarts events, and must not be caught in between. */
		local_irq_disable();
		while (trace_is_paused()) {
			local_irq_enable();
			cond_resched();
			local_irq_disable();
		}
		state = this_cpu_ptr(&cpu_state);
		WRITE_ONCE(state->pending, &record);
		apic->send_IPI(smp_processor_id(), NMI_VECTOR);
		while (READ_ONCE(state->pending))
			cpu_relax();
		local_irq_enable();
		cond_resched();
	}
	return size;
}

static const struct file_operations operations = { .owner = THIS_MODULE, .write = inject };
static struct miscdevice device = {
	.minor = MISC_DYNAMIC_MINOR, .name = "simpmu", .fops = &operations, .mode = 0666,
};

static void unregister_cores(void)
{
	struct core *core;

	for (core = cores; core < cores + ARRAY_SIZE(cores); core++)
		if (core->registered)
			perf_pmu_unregister(&core->pmu);
}

static int register_core(struct core *core)
{
	int error;

	core->pmu = (struct pmu){
		.module = THIS_MODULE,
		.task_ctx_nr = perf_invalid_context,
		.capabilities = core->family == IBS ? PERF_PMU_CAP_NO_EXCLUDE : 0,
		.attr_groups = core->sysfs,
		.event_init = event_init,
		.add = event_add,
		.del = event_del,
		.start = event_start,
		.stop = event_stop,
		.read = event_read,
	};
	if (core->family == SPE) {
		core->pmu.capabilities = PERF_PMU_CAP_EXCLUSIVE | PERF_PMU_CAP_ITRACE;
		core->pmu.setup_aux = trace_setup;
		core->pmu.free_aux = trace_free;
	}
	/* The kernel hands generic events to the PMU of this type. */
	error = perf_pmu_register(&core->pmu, core->name, core->family == COUNTERS ? PERF_TYPE_RAW : -1);
	core->registered = !error;
	return error;
}

static int __init simpmu_init(void)
{
	struct core *core;
	int error = -EINVAL;

	if (!model || !overflow || !callchain || !log_lost)
		return error;
	for (core = cores; core < cores + ARRAY_SIZE(cores); core++)
		if (!strcmp(core->model, model) && (error = register_core(core)))
			break;
	if (!error)
		error = misc_register(&device);
	if (error) {
		unregister_cores();
		return error;
	}
	return register_nmi_handler(NMI_LOCAL, on_nmi, 0, "simpmu");
}

static void __exit simpmu_exit(void)
{
	misc_deregister(&device);
	unregister_nmi_handler(NMI_LOCAL, "simpmu");
	unregister_cores();
}

module_init(simpmu_init);
module_exit(simpmu_exit);
MODULE_DESCRIPTION("Simulated memory-sampling PMU for memsrc's tests");
MODULE_LICENSE("Dual MIT/GPL");
