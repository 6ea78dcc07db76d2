# Each alert on traffic has a floor, so that a quiet hour cannot set it off. Edit them to your size.
groups:
  - name: tokenthrift-alerts
    rules:
      # Against the dearest hour, not the mean: nights would make every morning a spike.
      - alert: TokenthriftSpendSpike
        expr: |
          tokenthrift:spend_usd:sum1h > 10
          and
          tokenthrift:spend_usd:sum1h > 2 * max_over_time(tokenthrift:spend_usd:sum1h[7d] offset 1d)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The last hour cost over twice the dearest hour of the week up to a day ago.
          action: Run `tokenthrift report --since 1h --by conversation`.

      - alert: TokenthriftCacheCollapse
        expr: |
          tokenthrift:cache_read_tokens:sum30m / (tokenthrift:prompt_tokens:sum30m > 1e6)
          < 0.5 * (
            sum_over_time(tokenthrift:cache_read_tokens:sum30m[7d] offset 30m)
            / sum_over_time(tokenthrift:prompt_tokens:sum30m[7d] offset 30m)
            > 0.5
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The cache hit ratio is under half of the week's.
          action: Run `tokenthrift report --since 1h` for the causes of the misses.

      # Over a day, because cache writes and keep-alives are paid for before they pay back.
      - alert: TokenthriftLosingMoney
        expr: |
          sum(sum_over_time(tokenthrift:counter:growth{counter="tokenthrift_spend_usd_total"}[1d]))
          - sum(sum_over_time(tokenthrift:counter:growth{counter="tokenthrift_baseline_usd_total"}[1d]))
          > 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The last day cost over $1 more than it would have without the gateway.
          action: Run `tokenthrift report --since 1d`, and turn off the lever that loses.

      # A lever that stays at its limit is counted again each hour.
      - alert: TokenthriftLeverStopped
        expr: |
          sum by (lever, cause) (sum_over_time(tokenthrift:counter:growth{
            counter="tokenthrift_lever_rests_total", cause=~"loss|upstream"
          }[90m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A lever has reached its loss limit, or upstream's cache did not work as documented.
          action: See the advice on the gateway's page. The lever has already stopped.

      - alert: TokenthriftRequestsFailing
        expr: |
          (
            sum(sum_over_time(
              tokenthrift:counter:growth{counter="tokenthrift_requests_total", outcome="error"}[10m]
            )) >= 5
          )
          / sum(sum_over_time(tokenthrift:counter:growth{counter="tokenthrift_requests_total"}[10m]))
          > 0.1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over a tenth of requests are failing.
          action: See the upstream errors on the Routing and health dashboard.

      - alert: TokenthriftStorageFailing
        expr: |
          sum by (job, instance) (sum_over_time(
            tokenthrift:counter:growth{counter="tokenthrift_storage_failures_total"}[15m]
          )) > 0
        labels: {severity: critical}
        annotations:
          summary: The gateway could not use its database.
          action: Check the disk. The gateway's log names each call that the ledger lacks.

      - alert: TokenthriftRulesRefused
        expr: tokenthrift_rules_last_load_successful == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: An edit of the rules was refused, and the old rules still apply.
          action: Run `tokenthrift rules check` on the file.

      - alert: TokenthriftDown
        expr: up{job="tokenthrift"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The gateway does not answer.
          action: Start it again. Agents that point at it cannot work.
