# Each rule compares the last minutes with the 6 hours up to an hour ago, and has a floor on the
# samples behind it: DRAM loads can be one sample in a thousand.
groups:
  - name: memsrc
    rules:
      - alert: MemsrcRemoteDramShareRose
        expr: |
          sum by (instance, namespace, pod, container) (rate(memsrc_accesses_total{op="load",level="remote_dram"}[10m]))
            / sum by (instance, namespace, pod, container) (rate(memsrc_accesses_total{op="load",level=~"dram|remote_dram"}[10m]))
          > 0.2 + (
            sum by (instance, namespace, pod, container) (rate(memsrc_accesses_total{op="load",level="remote_dram"}[6h] offset 1h))
              / (sum by (instance, namespace, pod, container) (rate(memsrc_accesses_total{op="load",level=~"dram|remote_dram"}[6h] offset 1h)) > 0)
            or 0 * sum by (instance, namespace, pod, container) (rate(memsrc_accesses_total{op="load",level="dram"}[6h] offset 1h))
          )
          and sum by (instance, namespace, pod, container) (increase(memsrc_samples_total{op="load",level=~"dram|remote_dram"}[10m])) >= 100
          and sum by (instance, namespace, pod, container) (increase(memsrc_samples_total{op="load",level=~"dram|remote_dram"}[6h] offset 1h)) >= 100
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: More of a workload's memory loads come from another NUMA node.

      - alert: MemsrcDramTailLatencyRose
        expr: |
          histogram_quantile(0.99, sum by (instance, le) (rate(memsrc_load_latency_cycles_bucket{level="dram"}[30m])))
          > 1.5 * histogram_quantile(0.99, sum by (instance, le) (rate(memsrc_load_latency_cycles_bucket{level="dram"}[6h] offset 1h)))
          and sum by (instance) (increase(memsrc_load_latency_cycles_count{level="dram"}[30m])) >= 300
          and sum by (instance) (increase(memsrc_load_latency_cycles_count{level="dram"}[6h] offset 1h)) >= 1000
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The slowest loads from DRAM have become slower, as when bandwidth runs out.

      - alert: MemsrcHitmRose
        expr: |
          sum by (instance, namespace, pod, container) (rate(memsrc_hitm_samples_total[10m]))
            / sum by (instance, namespace, pod, container) (rate(memsrc_samples_total{op="load"}[10m]))
          > 3 * sum by (instance, namespace, pod, container) (rate(memsrc_hitm_samples_total[6h] offset 1h))
            / sum by (instance, namespace, pod, container) (rate(memsrc_samples_total{op="load"}[6h] offset 1h))
          and sum by (instance, namespace, pod, container) (increase(memsrc_hitm_samples_total[10m])) >= 100
          and sum by (instance, namespace, pod, container) (increase(memsrc_samples_total{op="load"}[6h] offset 1h)) >= 10000
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: A workload's threads contend more for cache lines.

      - alert: MemsrcLosesSamples
        expr: |
          (
            sum by (instance) (increase(memsrc_lost_samples_total[10m]))
              > 0.01 * sum by (instance) (increase({__name__=~"memsrc_(samples|not_memory_samples|faults)_total"}[10m]))
            and sum by (instance) (increase(memsrc_lost_samples_total[10m])) >= 100
          )
          or sum by (instance) (memsrc_sampled_cpus) == 0
          or sum by (instance) (increase(memsrc_throttles_total[10m])) >= 100
          or sum by (instance) (rate(memsrc_multiplexed_seconds_total[10m]) / rate(memsrc_event_seconds_total[10m])) > 0.6
        for: 10m
        labels:
          severity: info
        annotations:
          summary: Samples are skipped, dropped or throttled, or the events are mostly not running.
