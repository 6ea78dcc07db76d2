# For `promtool test rules`: growth adds up to what was counted, whatever happens in between.
rule_files: [../../grafana/prometheus/recording.yml]
evaluation_interval: 1m

tests:
  - name: a restart that overtakes the old count within one scrape
    interval: 1m
    input_series:
      - {series: 'tokenthrift_start_time_seconds{instance="a"}', values: 0 0 0 170 170}
      - {series: 'tokenthrift_rules_loads_total{instance="a"}', values: 1x4}
      - {series: 'tokenthrift_spend_usd_total{instance="a"}', values: 0 1 2 5 6}
    promql_expr_test:
      - expr: &spent >-
          sum(sum_over_time(tokenthrift:counter:growth{counter=~".*spend_usd_total"}[7d]))
        eval_time: 4m
        exp_samples: [{labels: "{}", value: 8}]

  - name: a gateway that is stopped for a while, beside one that is not
    interval: 1m
    input_series:
      - {series: 'tokenthrift_start_time_seconds{instance="a"}', values: 0 0 stale _x9 700 700}
      - {series: 'tokenthrift_rules_loads_total{instance="a"}', values: 1 1 stale _x9 1 1}
      - {series: 'tokenthrift_spend_usd_total{instance="a"}', values: 0 4 stale _x9 1 2}
      - {series: 'tokenthrift_start_time_seconds{instance="b"}', values: 0x13}
      - {series: 'tokenthrift_rules_loads_total{instance="b"}', values: 1x13}
      - {series: 'tokenthrift_spend_usd_total{instance="b"}', values: 0+10x13}
    promql_expr_test:
      - {expr: *spent, eval_time: 13m, exp_samples: [{labels: "{}", value: 136}]}

  - name: an hour of failed scrapes, while the gateway goes on spending
    interval: 1m
    input_series:
      - {series: 'tokenthrift_start_time_seconds{instance="a"}', values: 0 0 stale _x60 0}
      - {series: 'tokenthrift_rules_loads_total{instance="a"}', values: 1 1 stale _x60 1}
      - {series: 'tokenthrift_spend_usd_total{instance="a"}', values: 0 4 stale _x60 9}
    promql_expr_test:
      - {expr: *spent, eval_time: 63m, exp_samples: [{labels: "{}", value: 9}]}

  - name: an old gateway's past is not taken for new, but a new project's first call is
    interval: 1m
    input_series:
      - {series: 'tokenthrift_start_time_seconds{instance="a"}', values: -90000x3}
      - {series: 'tokenthrift_rules_loads_total{instance="a"}', values: 1x3}
      - {series: 'tokenthrift_project_spend_usd_total{instance="a", project="old"}', values: 500x3}
      - {series: 'tokenthrift_project_spend_usd_total{instance="a", project="new"}', values: _ _ 3 3}
    promql_expr_test:
      - {expr: *spent, eval_time: 3m, exp_samples: [{labels: "{}", value: 3}]}

  - name: a machine that sleeps for over a day does not count its past twice
    interval: 1m
    input_series:
      - {series: 'tokenthrift_start_time_seconds{instance="a"}', values: 0 0 stale _x1500 0 0}
      - {series: 'tokenthrift_rules_loads_total{instance="a"}', values: 1 1 stale _x1500 1 1}
      - {series: 'tokenthrift_spend_usd_total{instance="a"}', values: 0 4 stale _x1500 4 5}
    promql_expr_test:
      - {expr: *spent, eval_time: 1504m, exp_samples: [{labels: "{}", value: 5}]}

  - name: no traffic reads as zero, not as no data
    interval: 1m
    input_series:
      - {series: 'tokenthrift_start_time_seconds{instance="a"}', values: 0x3}
      - {series: 'tokenthrift_spend_usd_total{instance="a"}', values: 0x3}
    promql_expr_test:
      - {expr: *spent, eval_time: 3m, exp_samples: [{labels: "{}", value: 0}]}
