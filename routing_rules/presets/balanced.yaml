# The default: cache markers, cache lifetime, shorter JSON, and cautious routing.
# Every other preset and every rules file builds on this one.
version: 1

observe: false

tiers:
  haiku: claude-haiku-5-5
  sonnet: claude-sonnet-5-6
  opus: claude-opus-5-6

classes:
  lookup: haiku
  format: haiku
  summarize: haiku
  chore: haiku
  code: sonnet
  bugfix: sonnet
  architecture: opus
  debug: opus
  label: haiku
  extract: sonnet
  translate: sonnet
  question: opus
  high_stakes: opus

# Other providers' model names, as globs, each with the tier that it stands for.
aliases: {}

routing:
  enabled: true
  auto_baseline: opus     # what `auto` is compared with, and gets when routing is off
  reply_model: requested  # or actual
  confidence:
    haiku: 0.4            # go to Haiku only at this probability or more
    opus: 0.14            # stay on Opus from this probability
  weigh_cache: true       # count the cache that a switch would lose
  compaction: warm        # the cheapest warm model from Sonnet up; or requested
  overrides: true         # +opus, "use Haiku for this"; turn off if your users are strangers
  lower_effort: true      # low effort for an easy turn that only a warm cache keeps on its model
  escalate_after:
    failed_rounds: 3
    blind_retries: 2

rules: []

cache:
  markers: true
  ttl: auto               # or client, or 1h
  keepalive:
    enabled: true
    policy: auto          # or fixed, which always makes max_count calls
    max_count: 24         # for one pause and model
    max_usd: 3.0          # for one pause and model
    max_memory_mb: 256
  share_wait_seconds: 2.0

# If false, no prompt text is newly re-encoded or trimmed, whatever is set below.
rewrites: true

formats:
  enabled: true
  toon_min_rows: 5
  toon_min_saving: 0.05
  user_text: false
  tools: {}               # file, shell and edit tools are kept as they are unless named here

trim:
  enabled: false
  repeats: true
  inputs: true
  min_tokens: 300
  budget_tokens: 0        # 0 is the model's window
  keep_messages: 4
  keep_hot_files: 3
  # Their results are instructions, plans or the person's own words.
  keep_tools: [skill, "todo*", "*question*", "ask_*", "*plan*", "*memory*", toolsearch]

holdout: 0

# Repeat a share of requests on cheaper candidates, to find those that do as well.
shadow:
  share: 0                # off
  max_usd_a_day: 5.0
  margin: 0.05            # 5 more bad answers in 100
  candidates: []          # each lower tier, and requested:low
  judge: requested        # for prose; or a tier, or none
  promote: false          # send each workload to the cheapest candidate that passes
  recheck: 0.2            # the part of `share` that goes on checking it

# Callers with an OAuth token.
logins:
  billing: auto           # billed unless upstream shows a subscription; or api, or subscription
  tenant: auto            # workspace on loopback, and else token; or either of those, or single

# Changes and additions to the model catalogue.
models: {}

# Places other than `--upstream` that serve models, and which models go to them.
providers: {}
upstreams: {}
