/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Arm's SPE. Records go to the AUX buffer as packets and never overflow the event. As with the
 * real driver, the reader gets them only at the watermark or when the event stops, collisions
 * are reported only at the watermark, and a full buffer disables the event.
 */

#define SPE_TIMESTAMPS BIT_ULL(0)
#define SPE_LOADS BIT_ULL(33)
#define SPE_STORES BIT_ULL(34)
#define SPE_RECORD_BYTES 64

/* Whether records name their thread, as under CONFIG_PID_IN_CONTEXTIDR. */
static bool contexts = true;
module_param(contexts, bool, 0644);

struct trace {
	struct perf_output_handle handle;
	unsigned long written;
	bool collided;
	bool truncated;
	unsigned long paused_until;
};

static DEFINE_PER_CPU(struct trace, traces);

struct trace_buffer {
	unsigned long size;
	u8 *pages[];
};

static void *trace_setup(struct perf_event *event, void **pages, int count, bool snapshot)
{
	struct trace_buffer *buffer = count < 2 ? NULL : kmalloc(struct_size(buffer, pages, count), GFP_KERNEL);

	if (buffer) {
		buffer->size = count * PAGE_SIZE;
		memcpy(buffer->pages, pages, count * sizeof(*pages));
	}
	return buffer;
}

static void trace_free(void *buffer)
{
	kfree(buffer);
}

static void trace_begin(struct perf_event *event)
{
	struct trace *trace = this_cpu_ptr(&traces);

	trace->written = 0;
	trace->truncated = false;
	trace->paused_until = 0;
	perf_aux_output_begin(&trace->handle, event);
}

static void trace_end(void)
{
	struct trace *trace = this_cpu_ptr(&traces);

	if (perf_get_aux(&trace->handle))
		perf_aux_output_end(&trace->handle, trace->written);
}

/*
 * A reader stops the event for microseconds, which emulation stretches a thousandfold. Writers
 * wait that out, so that tests can count exactly.
 */
static void trace_stop(void)
{
	struct trace *trace = this_cpu_ptr(&traces);

	trace_end();
	trace->paused_until = trace->truncated ? 0 : jiffies + HZ;
}

static void trace_destroy(struct perf_event *event)
{
	per_cpu(traces, event->cpu).paused_until = 0;
}

static bool trace_is_paused(void)
{
	unsigned long until = this_cpu_read(traces.paused_until);

	return until && time_before(jiffies, until);
}

static u8 *packet(u8 *at, u8 header, u64 value)
{
	int size = 1 << (header >> 4 & 3);

	*at = header;
	memcpy(at + 1, &value, size);
	return at + 1 + size;
}

/* `data_src` holds the event bits, then from bit 32 the source, and from 40 the operation. */
static void trace_record(struct perf_event *event, const struct record *record, u64 ip)
{
	struct trace *trace = this_cpu_ptr(&traces);
	struct trace_buffer *buffer = perf_get_aux(&trace->handle);
	struct perf_event_attr *attr = &event->attr;
	bool in_kernel = record->flags & IN_KERNEL;
	u8 bytes[SPE_RECORD_BYTES] = {}, *at = bytes, op = record->data_src >> 40;
	unsigned long position;

	if (!buffer || (in_kernel ? attr->exclude_kernel : attr->exclude_user))
		return;
	if (!(attr->config & (op & 1 ? SPE_STORES : SPE_LOADS)) || record->latency < attr->config2)
		return;
	if (record->flags & SKIPPED) {
		trace->collided = true;
		return;
	}
	if (trace->written + sizeof(bytes) > trace->handle.size) {
		perf_aux_output_flag(&trace->handle, PERF_AUX_FLAG_TRUNCATED);
		trace->truncated = true;
		return trace_end();
	}
	at = packet(at, 0xb0, (ip & GENMASK_ULL(55, 0)) | BIT_ULL(63) | (u64)in_kernel << 62);
	if (contexts)
		at = packet(at, 0x65, current->pid);
	at = packet(at, 0x49, op);
	at = packet(at, 0x62, record->data_src);
	at = packet(at, 0x99, 3);
	at = packet(at, 0x98, record->latency);
	at = packet(at, 0xb2, record->address | 0x5aULL << 56);
	if (!(op & 1))
		at = packet(at, 0x43, record->data_src >> 32);
	if (attr->config & SPE_TIMESTAMPS)
		packet(at, 0x71, rdtsc());
	else
		*at = 0x01;

	position = (trace->handle.head + trace->written) % buffer->size;
	memcpy(buffer->pages[position / PAGE_SIZE] + position % PAGE_SIZE, bytes, sizeof(bytes));
	trace->written += sizeof(bytes);
	if (trace->handle.head + trace->written >= trace->handle.wakeup &&
	    trace->written + sizeof(bytes) <= trace->handle.size) {
		if (xchg(&trace->collided, false))
			perf_aux_output_flag(&trace->handle, PERF_AUX_FLAG_COLLISION);
		trace_end();
		trace_begin(event);
	}
}
