# The dashboards and alerts add up `tokenthrift:counter:growth` instead of calling increase(),
# which extrapolates, loses what a new series (a project tag) counted before its first scrape, and
# misses a restart unless the counter is seen to fall. The order of these rules matters.
# Without this file the dashboards show estimates, and most alerts never fire.
groups:
  - name: tokenthrift-growth
    rules:
      # Each counter that has moved, labelled with its own name and with its process's start.
      - record: tokenthrift:counter:snapshot
        expr: |
          label_replace({__name__=~"tokenthrift_.+_total"}, "counter", "$1", "__name__", "(.+)")
          * on (job, instance) group_left (started)
          count_values without () ("started", tokenthrift_start_time_seconds)
          > 0

      # What each counter gained since the evaluation before. In order of preference:
      # 1. the difference from the same process's last snapshot;
      # 2. all of it, if the process was seen before without it (it has always loaded its rules);
      # 3. all of it, if the process is too young to have been seen and forgotten;
      # 4. nothing.
      - record: tokenthrift:counter:growth
        expr: |
          sum without (started) (
            tokenthrift:counter:snapshot
              - last_over_time(tokenthrift:counter:snapshot[1d] offset 1ms)
            or
            tokenthrift:counter:snapshot and on (job, instance, started) last_over_time(
              tokenthrift:counter:snapshot{counter="tokenthrift_rules_loads_total"}[1d] offset 1ms
            )
            or
            tokenthrift:counter:snapshot and on (job, instance)
              time() - tokenthrift_start_time_seconds < 86400
          )
          or
          0 * label_replace({__name__=~"tokenthrift_.+_total"}, "counter", "$1", "__name__", "(.+)")

      # The alerts compare these with their own past.
      - record: tokenthrift:spend_usd:sum1h
        expr: |
          sum(sum_over_time(tokenthrift:counter:growth{counter="tokenthrift_spend_usd_total"}[1h]))

      - record: tokenthrift:prompt_tokens:sum30m
        expr: |
          sum(sum_over_time(
            tokenthrift:counter:growth{counter="tokenthrift_tokens_total", type!="output"}[30m]
          ))

      - record: tokenthrift:cache_read_tokens:sum30m
        expr: |
          sum(sum_over_time(
            tokenthrift:counter:growth{counter="tokenthrift_tokens_total", type="cache_read"}[30m]
          ))
