# For `promtool test rules`. The inputs are what a gateway exports, so the recording rules run too.
rule_files: [../../grafana/prometheus/recording.yml, ../../grafana/prometheus/alerts.yml]
evaluation_interval: 5m
group_eval_order: [tokenthrift-growth, tokenthrift-alerts]

tests:
  - name: a morning like the last is no spike, but three times that is
    interval: 5m
    input_series:
      - &started {series: tokenthrift_start_time_seconds, values: 0x400}
      - series: tokenthrift_spend_usd_total
        values: 0+2x24 48x275 48+2x24 102+6x24
    alert_rule_test:
      - {alertname: TokenthriftSpendSpike, eval_time: 27h, exp_alerts: []}
      - alertname: TokenthriftSpendSpike
        eval_time: 28h30m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The last hour cost over twice the dearest hour of the week up to a day ago.
              action: Run `tokenthrift report --since 1h --by conversation`.

  - name: a jump from cents to a few dollars is no spike
    interval: 5m
    input_series:
      - *started
      - series: tokenthrift_spend_usd_total
        values: 0+0.01x300 3.5+0.5x24
    alert_rule_test:
      - {alertname: TokenthriftSpendSpike, eval_time: 27h, exp_alerts: []}

  - name: the hit ratio falls from 90% to nothing
    interval: 5m
    input_series:
      - *started
      - series: tokenthrift_tokens_total{type="cache_read"}
        values: 0+900000x48 43200000x24
      - series: tokenthrift_tokens_total{type="cache_write_5m"}
        values: 0+100000x48 5800000+1000000x24
    alert_rule_test:
      - {alertname: TokenthriftCacheCollapse, eval_time: 4h, exp_alerts: []}
      - alertname: TokenthriftCacheCollapse
        eval_time: 5h
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The cache hit ratio is under half of the week's.
              action: Run `tokenthrift report --since 1h` for the causes of the misses.

  - name: a few cold requests after a busy spell are no collapse
    interval: 5m
    input_series:
      - *started
      - series: tokenthrift_tokens_total{type="cache_read"}
        values: 0+900000x48 43200000x24
      - series: tokenthrift_tokens_total{type="cache_write_5m"}
        values: 0+100000x48 4820000+20000x24
    alert_rule_test:
      - {alertname: TokenthriftCacheCollapse, eval_time: 5h, exp_alerts: []}

  - name: traffic that never hit much cannot collapse
    interval: 5m
    input_series:
      - *started
      - series: tokenthrift_tokens_total{type="cache_read"}
        values: 0+100000x48 4800000x24
      - series: tokenthrift_tokens_total{type="cache_write_5m"}
        values: 0+900000x48 44200000+1000000x24
    alert_rule_test:
      - {alertname: TokenthriftCacheCollapse, eval_time: 5h, exp_alerts: []}

  - name: spend stays above the baseline
    interval: 5m
    input_series:
      - *started
      - series: tokenthrift_spend_usd_total
        values: 0+1.1x48
      - series: tokenthrift_baseline_usd_total
        values: 0+1x48
    alert_rule_test:
      - alertname: TokenthriftLosingMoney
        eval_time: 3h
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The last day cost over $1 more than it would have without the gateway.
              action: Run `tokenthrift report --since 1d`, and turn off the lever that loses.

  - name: an outlay that pays back within the hour is no loss
    interval: 5m
    input_series:
      - *started
      - series: tokenthrift_spend_usd_total
        values: 0 5x48
      - series: tokenthrift_baseline_usd_total
        values: 0 2x8 9x40
    alert_rule_test:
      - {alertname: TokenthriftLosingMoney, eval_time: 45m, exp_alerts: []}
      - {alertname: TokenthriftLosingMoney, eval_time: 3h, exp_alerts: []}

  - name: a lever at its loss limit is reported, and one that was refused once is not
    interval: 5m
    input_series:
      - *started
      - series: tokenthrift_lever_rests_total{lever="routing", cause="loss"}
        values: 0x5 1x40
      - series: tokenthrift_lever_rests_total{lever="formats", cause="refusal"}
        values: 0x5 1x40
    alert_rule_test:
      - {alertname: TokenthriftLeverStopped, eval_time: 20m, exp_alerts: []}
      - alertname: TokenthriftLeverStopped
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: warning, lever: routing, cause: loss}
            exp_annotations:
              summary: A lever has reached its loss limit, or upstream's cache did not work as documented.
              action: See the advice on the gateway's page. The lever has already stopped.
      - {alertname: TokenthriftLeverStopped, eval_time: 3h, exp_alerts: []}

  - name: errors rise from 5% to a third
    interval: 5m
    input_series:
      - *started
      - series: tokenthrift_requests_total{outcome="ok"}
        values: 0+95x24
      - series: tokenthrift_requests_total{outcome="error"}
        values: 0+5x12 110+50x12
    alert_rule_test:
      - {alertname: TokenthriftRequestsFailing, eval_time: 1h, exp_alerts: []}
      - alertname: TokenthriftRequestsFailing
        eval_time: 90m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Over a tenth of requests are failing.
              action: See the upstream errors on the Routing and health dashboard.

  - name: a lone client that fails now and then is below the floor
    interval: 5m
    input_series:
      - *started
      - series: tokenthrift_requests_total{outcome="ok"}
        values: 0x12
      - series: tokenthrift_requests_total{outcome="error"}
        values: 0+1x12
    alert_rule_test:
      - {alertname: TokenthriftRequestsFailing, eval_time: 1h, exp_alerts: []}

  - name: one failed write
    interval: 5m
    input_series:
      - *started
      - series: tokenthrift_storage_failures_total
        values: 0 0 1x12
    alert_rule_test:
      - {alertname: TokenthriftStorageFailing, eval_time: 5m, exp_alerts: []}
      - alertname: TokenthriftStorageFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The gateway could not use its database.
              action: Check the disk. The gateway's log names each call that the ledger lacks.
      - {alertname: TokenthriftStorageFailing, eval_time: 40m, exp_alerts: []}

  - name: a bad edit that is soon mended, and one that stands
    interval: 5m
    input_series:
      - *started
      - series: tokenthrift_rules_last_load_successful
        values: 1 0 1 0 0 0
    alert_rule_test:
      - {alertname: TokenthriftRulesRefused, eval_time: 5m, exp_alerts: []}
      - alertname: TokenthriftRulesRefused
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: An edit of the rules was refused, and the old rules still apply.
              action: Run `tokenthrift rules check` on the file.

  - name: a restart, and then an outage
    interval: 5m
    input_series:
      - *started
      - series: up{job="tokenthrift"}
        values: 1 0 1 0 0
    alert_rule_test:
      - {alertname: TokenthriftDown, eval_time: 5m, exp_alerts: []}
      - alertname: TokenthriftDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, job: tokenthrift}
            exp_annotations:
              summary: The gateway does not answer.
              action: Start it again. Agents that point at it cannot work.
