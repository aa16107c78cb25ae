/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The simulated processors: their sysfs entries, their events and their quirks. */

#define ANY_CPU -1
#define AUX_EVENT 0x8203

enum family { IBS, PEBS, POWER, COUNTERS, SPE };

/* One PMU. A hybrid model has two. */
struct core {
	const char *model;
	const char *name;
	enum family family;
	int cpu;
	u64 loads;
	u64 stores;
	bool needs_aux;
	bool stores_say_load;
	bool stores_weigh_transactions;
	const struct attribute_group **sysfs;
	struct pmu pmu;
	bool registered;
};

struct text_file {
	struct device_attribute attribute;
	const char *text;
};

static ssize_t show_text(struct device *device, struct device_attribute *attribute, char *page)
{
	return sprintf(page, "%s\n", container_of(attribute, struct text_file, attribute)->text);
}

/* A hybrid PMU lists only those of its CPUs that are online. */
static ssize_t show_cpus(struct device *device, struct device_attribute *attribute, char *page)
{
	struct core *core = container_of(dev_get_drvdata(device), struct core, pmu);

	return cpu_online(core->cpu) ? sprintf(page, "%d\n", core->cpu) : sprintf(page, "\n");
}

#define ENTRY(name_, show_, text_) \
	(&(struct text_file){ { { .name = name_, .mode = 0444 }, show_ }, text_ }.attribute.attr)
#define TEXT(name, text) ENTRY(name, show_text, text)
#define FOLDER(name_, ...) \
	(&(struct attribute_group){ .name = name_, .attrs = (struct attribute *[]){ __VA_ARGS__, NULL } })
#define SYSFS(...) ((const struct attribute_group *[]){ __VA_ARGS__, NULL })

#define CPUS FOLDER(NULL, ENTRY("cpus", show_cpus, NULL))
#define INTEL(...)                                                                            \
	FOLDER("format", TEXT("event", "config:0-7"), TEXT("umask", "config:8-15"),           \
	       TEXT("ldlat", "config1:0-15")),                                                \
	FOLDER("caps", TEXT("max_precise", "3")), FOLDER("events", __VA_ARGS__)
#define BIG_CORE_LOADS TEXT("mem-loads", "event=0xcd,umask=0x1,ldlat=3")
#define GOLDEN_COVE                                                   \
	INTEL(BIG_CORE_LOADS, TEXT("mem-stores", "event=0xcd,umask=0x2"), \
	      TEXT("mem-loads-aux", "event=0x03,umask=0x82"))

static struct core cores[] = {
	{ "amd", "ibs_op", IBS, ANY_CPU,
	  .sysfs = SYSFS(FOLDER("format", TEXT("cnt_ctl", "config:19"), TEXT("l3missonly", "config:16")),
			 FOLDER("caps", TEXT("zen4_ibs_extensions", "1"))) },
	{ "nehalem", "cpu", PEBS, ANY_CPU, 0x100b,
	  .sysfs = SYSFS(INTEL(TEXT("mem-loads", "event=0x0b,umask=0x10,ldlat=3"))) },
	{ "skylake", "cpu", PEBS, ANY_CPU, 0x1cd, 0x82d0, .stores_weigh_transactions = true,
	  .sysfs = SYSFS(INTEL(BIG_CORE_LOADS, TEXT("mem-stores", "event=0xd0,umask=0x82"))) },
	{ "sapphire_rapids", "cpu", PEBS, ANY_CPU, 0x1cd, 0x2cd, .needs_aux = true,
	  .sysfs = SYSFS(GOLDEN_COVE) },
	{ "hybrid", "cpu_core", PEBS, 0, 0x1cd, 0x2cd, .needs_aux = true,
	  .sysfs = SYSFS(CPUS, GOLDEN_COVE) },
	{ "hybrid", "cpu_atom", PEBS, 1, 0x5d0, 0x6d0, .stores_say_load = true,
	  .sysfs = SYSFS(CPUS, INTEL(TEXT("mem-loads", "event=0xd0,umask=0x5,ldlat=3"),
				     TEXT("mem-stores", "event=0xd0,umask=0x6"))) },
	{ "counters", "cpu", COUNTERS, ANY_CPU,
	  .sysfs = SYSFS(FOLDER("format", TEXT("event", "config:0-7"), TEXT("umask", "config:8-15"),
				TEXT("offcore_rsp", "config1:0-63")),
			 FOLDER("caps", TEXT("max_precise", "0"))) },
	{ "spe", "arm_spe_0", SPE, ANY_CPU,
	  .sysfs = SYSFS(FOLDER(NULL, TEXT("cpumask", "0-1")), FOLDER("caps", TEXT("min_interval", "1024")),
			 FOLDER("format", TEXT("ts_enable", "config:0"), TEXT("jitter", "config:16"),
				TEXT("load_filter", "config:33"), TEXT("store_filter", "config:34"),
				TEXT("min_latency", "config2:0-11"))) },
	{ "power", "cpu", POWER, ANY_CPU, 0x35340401e0, 0x353c0401e0,
	  .sysfs = SYSFS(FOLDER("format", TEXT("event", "config:0-59"), TEXT("pmcxsel", "config:0-7")),
			 FOLDER("events", TEXT("mem-loads", "event=0x35340401e0"),
				TEXT("mem-stores", "event=0x353c0401e0"))) },
};
