# For promtool. In each case two machines change after three hours, and one has too few samples.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - series: memsrc_accesses_total{instance="busy",op="load",level="dram"}
        values: 0+90x180 16240+40x30
      - series: memsrc_accesses_total{instance="busy",op="load",level="remote_dram"}
        values: 0+10x180 1860+60x30
      - series: memsrc_samples_total{instance="busy",op="load",level="dram"}
        values: 0+90x180 16240+40x30
      - series: memsrc_samples_total{instance="busy",op="load",level="remote_dram"}
        values: 0+10x180 1860+60x30
      - series: memsrc_accesses_total{instance="quiet",op="load",level="dram"}
        values: 0+0.9x180 162.4+0.4x30
      - series: memsrc_accesses_total{instance="quiet",op="load",level="remote_dram"}
        values: 0+0.1x180 18.6+0.6x30
      - series: memsrc_samples_total{instance="quiet",op="load",level="dram"}
        values: 0+0.9x180 162.4+0.4x30
      - series: memsrc_samples_total{instance="quiet",op="load",level="remote_dram"}
        values: 0+0.1x180 18.6+0.6x30
    alert_rule_test:
      - { alertname: MemsrcRemoteDramShareRose, eval_time: 170m }
      - alertname: MemsrcRemoteDramShareRose
        eval_time: 205m
        exp_alerts:
          - exp_labels: { instance: busy, severity: warning }
            exp_annotations:
              summary: More of a workload's memory loads come from another NUMA node.
  - interval: 1m
    input_series:
      - series: memsrc_load_latency_cycles_bucket{instance="busy",level="dram",le="511"}
        values: 0+500x180 90400+400x30
      - series: memsrc_load_latency_cycles_bucket{instance="busy",level="dram",le="2047"}
        values: 0+500x180 90500+500x30
      - series: memsrc_load_latency_cycles_bucket{instance="busy",level="dram",le="+Inf"}
        values: 0+500x180 90500+500x30
      - series: memsrc_load_latency_cycles_count{instance="busy",level="dram"}
        values: 0+500x180 90500+500x30
      - series: memsrc_load_latency_cycles_bucket{instance="quiet",level="dram",le="511"}
        values: 0+5x180 904+4x30
      - series: memsrc_load_latency_cycles_bucket{instance="quiet",level="dram",le="2047"}
        values: 0+5x180 905+5x30
      - series: memsrc_load_latency_cycles_bucket{instance="quiet",level="dram",le="+Inf"}
        values: 0+5x180 905+5x30
      - series: memsrc_load_latency_cycles_count{instance="quiet",level="dram"}
        values: 0+5x180 905+5x30
    alert_rule_test:
      - { alertname: MemsrcDramTailLatencyRose, eval_time: 170m }
      - alertname: MemsrcDramTailLatencyRose
        eval_time: 205m
        exp_alerts:
          - exp_labels: { instance: busy, severity: warning }
            exp_annotations:
              summary: The slowest loads from DRAM have become slower, as when bandwidth runs out.
  - interval: 1m
    input_series:
      - series: memsrc_samples_total{instance="busy",op="load"}
        values: 0+1000x180 181000+1000x30
      - series: memsrc_hitm_samples_total{instance="busy"}
        values: 0+2x180 410+50x30
      - series: memsrc_samples_total{instance="quiet",op="load"}
        values: 0+10x180 1810+10x30
      - series: memsrc_hitm_samples_total{instance="quiet"}
        values: 0+0.02x180 4.1+0.5x30
    alert_rule_test:
      - { alertname: MemsrcHitmRose, eval_time: 170m }
      - alertname: MemsrcHitmRose
        eval_time: 205m
        exp_alerts:
          - exp_labels: { instance: busy, severity: warning }
            exp_annotations:
              summary: A workload's threads contend more for cache lines.
  - interval: 1m
    input_series:
      - series: memsrc_samples_total{instance="busy",op="load"}
        values: 0+1000x180 181000+1000x30
      - series: memsrc_lost_samples_total{instance="busy",reason="skipped"}
        values: 0+0x180 50+50x30
      - series: memsrc_samples_total{instance="quiet",op="load"}
        values: 0+10x180 1810+10x30
      - series: memsrc_lost_samples_total{instance="quiet",reason="skipped"}
        values: 0+0x180 0.5+0.5x30
    alert_rule_test:
      - { alertname: MemsrcLosesSamples, eval_time: 170m }
      - alertname: MemsrcLosesSamples
        eval_time: 205m
        exp_alerts:
          - exp_labels: { instance: busy, severity: info }
            exp_annotations:
              summary: Samples are skipped, dropped or throttled, or the events are mostly not running.
