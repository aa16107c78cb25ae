/*
 * A program whose functions, buffers and variables the tests know.
 *
 *   subject faults FILE   takes a known number of page faults in each kind of memory
 *   subject jit           takes 300 in code that it wrote, and names in a perf map
 *   subject sharing       injects accesses to its globals, from four threads and a child
 *   subject shared FILE   has 500 processes inject accesses to one line of a file
 *   subject cold LINES    injects that many lines once each, between two hot ones
 *   subject nodes         injects loads from its memory on nodes 0 and 2
 */
#define _GNU_SOURCE
#include <assert.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define PAGE 4096
#define NAMED __attribute__((noipa))
#define WRITABLE (PROT_READ | PROT_WRITE)

char zeroed[500 * PAGE] __attribute__((aligned(PAGE)));

static inline __attribute__((always_inline)) void touch(volatile char *memory, int pages)
{
	for (int page = 0; page < pages; page++)
		memory[(long)page * PAGE] = 1; /* the line that faults */
}

NAMED void fill_anonymous(char *memory) { touch(memory, 450); }
NAMED void fill_file(char *memory) { touch(memory, 450); }
NAMED void fill_globals(void) { touch(zeroed, 500); }

/* As a C++ and a Rust compiler would name them. */
NAMED void fill_heap(char *memory) __asm__("_ZN4shop4Cart4fillEPc");
NAMED void fill_heap(char *memory) { touch(memory, 700); }
NAMED void fill_stack(void) __asm__("_ZN4shop5stack4fill17h0123456789abcdefE");
NAMED void fill_stack(void)
{
	char memory[400 * PAGE];

	touch(memory, 400);
}

static void *map(void *at, long pages, int flags, int file)
{
	void *memory = mmap(at, pages * PAGE, WRITABLE, flags | (file < 0 ? MAP_ANONYMOUS : 0), file, 0);

	assert(memory != MAP_FAILED);
	return memory;
}

static int create(const char *path, long pages)
{
	int file = open(path, O_RDWR | O_CREAT | O_TRUNC, 0600);

	assert(ftruncate(file, pages * PAGE) == 0);
	return file;
}

NAMED void faults(const char *path)
{
	char *memory = map(NULL, 450, MAP_PRIVATE, -1);

	fill_anonymous(memory);
	munmap(memory, 450 * PAGE);
	/* A moment later, the same addresses are something else. */
	assert(map(NULL, 450, MAP_PRIVATE, create(path, 450)) == memory);
	fill_file(memory);
	fill_globals();
	fill_heap((char *)sbrk(701 * PAGE) + PAGE);
	fill_stack();
	/* These the kernel takes. */
	assert(read(open("/dev/zero", O_RDONLY), map(NULL, 200, MAP_SHARED, -1), 200 * PAGE) > 0);
}

static void jit(void)
{
	/* movb $1, (%rdi); ret */
	void (*store)(char *) = memcpy(mmap(NULL, PAGE, WRITABLE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), "\xc6\x07\x01\xc3", 4);
	char *memory = map(NULL, 300, MAP_PRIVATE, -1), path[32];

	for (int page = 0; page < 300; page++)
		store(memory + page * PAGE);
	sprintf(path, "/tmp/perf-%d.map", getpid());
	dprintf(creat(path, 0600), "%lx 4 LazyCompile:*store <&>;\033.js:1\n", (long)store);
	usleep(300000);
}

/* As in simpmu/simpmu.c. */
struct record {
	uint64_t data_src, address, ip, ibs_data2, ibs_data3;
	uint32_t period;
	uint16_t latency, flags;
};

/* As Skylake has them, but for the two older ways to write a store. */
#define HITM 0x68800842
#define LOCKED_HITM 0x6a800842
#define L3_LOAD 0x10650100842
#define DRAM_LOAD 0x11a68201042
#define STORE_HIT 0x5080144
#define STORE_MISS 0x5080184
#define OLD_STORE_HIT 0x104
#define OLD_STORE_MISS 0x24

#define SKIDDED 4

static int pmu;
static uint16_t flags;

/* The system call is made in place, so that the sample has this function, line and stack. */
#define INJECT(times, word, data)                                                         \
	for (int turn = 0; turn < (times); turn++) {                                      \
		struct record record = { word, (uintptr_t)(data), 0, 0, 0, 1024, 100, flags }; \
		long call = SYS_write;                                                    \
		asm volatile("syscall; nop" : "+a"(call) : "D"(pmu), "S"(&record), "d"(sizeof(record)) \
			     : "rcx", "r11", "memory");                                   \
	}

struct slot {
	long refcount;
	char spare[16];
	struct { int kind, id; } tag;
} __attribute__((aligned(64))) slots[8];
long global_lock __attribute__((aligned(128)));
long neighbours[16] __attribute__((aligned(128)));

static void move_to(int cpu)
{
	cpu_set_t cpus = {};

	CPU_SET(cpu, &cpus);
	assert(sched_setaffinity(0, sizeof(cpus), &cpus) == 0);
}

NAMED void *pin_slot(void *unused)
{
	move_to(0);
	INJECT(30, STORE_HIT, &slots[3].refcount);
	INJECT(20, STORE_MISS, &slots[3].refcount);
	INJECT(3, OLD_STORE_HIT, &slots[3].refcount);
	INJECT(2, OLD_STORE_MISS, &slots[3].refcount);
	INJECT(20, STORE_MISS, &neighbours[0]);
	return NULL;
}

NAMED void *find_slot(void *unused)
{
	move_to(1);
	INJECT(40, L3_LOAD, &slots[3].tag.id);
	INJECT(200, HITM, &slots[3].tag.id); /* the line that waits */
	INJECT(25, HITM, &neighbours[8]);
	INJECT(7, HITM, NULL);
	return NULL;
}

NAMED void *take_lock(void *unused)
{
	INJECT(50, LOCKED_HITM, &global_lock);
	return NULL;
}

NAMED void sharing(void)
{
	void *(*bodies[])(void *) = { pin_slot, find_slot, take_lock, take_lock };
	pthread_t thread;

	for (int index = 0; index < 4; index++) {
		pthread_create(&thread, NULL, bodies[index], NULL);
		pthread_join(thread, NULL);
	}
	/* The same address, and other memory. */
	if (fork() == 0)
		_exit(take_lock(NULL) != NULL);
	wait(NULL);
}

static void shared(const char *path)
{
	int file = create(path, 2);

	for (long index = 0; index < 500; index++) {
		if (fork() == 0) {
			char *line = map((char *)0x10000000 + index * 2 * PAGE, 2, MAP_SHARED, file) + PAGE + 64;

			INJECT(1, STORE_MISS, line + 8);
			INJECT(2, HITM, line + 8);
			_exit(0);
		}
		wait(NULL);
	}
}

static void cold(long lines)
{
	static struct record batch[1000];

	INJECT(300, HITM, &global_lock);
	for (long line = 0; line < lines; line++) {
		batch[line % 1000] = (struct record){ line % 10 ? DRAM_LOAD : HITM, (1L << 40) + 64 * line, 0, 0, 0, 1024, 100 };
		if (line % 1000 == 999)
			assert(write(pmu, batch, sizeof(batch)) > 0);
	}
	INJECT(100, HITM, &slots[0]);
}

static void nodes(void)
{
	for (long node = 0; node <= 2; node += 2) {
		char *memory = map(NULL, 1 + node, MAP_SHARED, -1);
		long mask = 1 << node;

		assert(syscall(SYS_mbind, memory, PAGE, 2 /* MPOL_BIND */, &mask, 64, 0) == 0);
		touch(memory, 1);
		INJECT(10 + node, DRAM_LOAD, memory);
	}
}

int main(int count, char **words)
{
	prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
	pmu = open("/dev/simpmu", O_WRONLY);
	flags = getenv("SKID") ? SKIDDED : 0;
	if (!strcmp(words[1], "faults"))
		faults(words[2]);
	else if (!strcmp(words[1], "jit"))
		jit();
	else if (!strcmp(words[1], "sharing"))
		sharing();
	else if (!strcmp(words[1], "shared"))
		shared(words[2]);
	else if (!strcmp(words[1], "cold"))
		cold(atol(words[2]));
	else
		nodes();
	return 0;
}
