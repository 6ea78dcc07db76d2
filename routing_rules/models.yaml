# Prices and capabilities on the first-party Claude API, from Anthropic's published documentation.
# Entries have the form of `models:` in a rules file. Prices are dollars per million tokens, and
# cache writes cost 1.25 times (5 minutes) or twice (1 hour) the input price.
# A feature that could not be confirmed is left off, which only ever prevents a switch.
version: 1
as_of: 2026-12-25

web_search_usd: 0.01
batch_multiplier: 0.5
geo_multipliers: {us: 1.1}

dated_ids:
  claude-haiku-4-5-20251001: claude-haiku-4-5
  claude-opus-4-5-20251101: claude-opus-4-5

models:
  # Haiku

  claude-haiku-4-5:
    rank: 0
    prices: {input: 1, output: 5, cache_read: 0.10}
    window: 200000
    max_output: 64000
    max_media: 100
    min_cacheable: 4096
    token_scale: 1.0
    thinking_types: [enabled, disabled]
    keeps_earlier_thinking: false
    portable_thinking: true
    forced_tool_choice: true
    prefill: true
    sampling: true
    computer_tools: [computer_20250124]
    # Later web and code tools rely on programmatic tool calling, which this model lacks.
    tool_types:
      - bash_20250124
      - code_execution_20250825
      - memory_20250818
      - text_editor_20250728
      - tool_search_tool_bm25
      - tool_search_tool_bm25_20251119
      - tool_search_tool_regex
      - tool_search_tool_regex_20251119
      - web_fetch_20250910
      - web_search_20250305

  claude-haiku-5-5:
    like: claude-opus-5
    default_effort: medium
    rank: 0
    prices: {input: 0.10, output: 0.50, cache_read: 0.01}
    long_context: {above: 100000, input: 0.50, output: 2.50, cache_read: 0.05}
    checks_thinking_prefix: true
    fast: false
    fast_multiplier: 1
    computer_tools: [computer_toolset_20260801]

  # Sonnet

  claude-sonnet-4-6:
    rank: 1
    prices: {input: 3, output: 15, cache_read: 0.30}
    window: 1000000
    max_output: 128000
    max_media: 600
    min_cacheable: 1024
    token_scale: 1.0
    thinking_types: [adaptive, enabled, disabled]
    portable_thinking: true
    efforts: [low, medium, high, max]
    forced_tool_choice: true
    sampling: true
    compaction: true
    inference_geo: true
    computer_tools: [computer_20251124]
    tool_types:
      - bash_20250124
      - code_execution_20250825
      - code_execution_20260120
      - code_execution_20260521
      - memory_20250818
      - text_editor_20250728
      - tool_search_tool_bm25
      - tool_search_tool_bm25_20251119
      - tool_search_tool_regex
      - tool_search_tool_regex_20251119
      - web_fetch_20250910
      - web_fetch_20260209
      - web_fetch_20260309
      - web_fetch_20260318
      - web_search_20250305
      - web_search_20260209
      - web_search_20260318

  claude-sonnet-5:
    like: claude-opus-4-7
    rank: 1
    prices: {input: 2, output: 10, cache_read: 0.20}
    min_cacheable: 1024
    thinks_by_default: true
    computer_tools: [computer_20251124, computer_toolset_20260801]

  claude-sonnet-5-5:
    like: claude-opus-5-5
    default_effort: high
    rank: 1
    prices: {input: 2, output: 10, cache_read: 0.10}
    thinking_types: [adaptive, between_tools]
    thinking_off_limits_effort: true
    reads_thinking: [claude-haiku-5-5]
    fast: false
    fast_multiplier: 1

  # For the 5.6 pair, the minimum cacheable length, the tokenizer and the features that their
  # release notes do not mention are carried over from 5.5. So is reading the thinking of 5.5.
  claude-sonnet-5-6:
    like: claude-sonnet-5-5
    standard_schemas_only: true
    default_effort: medium
    prices: {input: 2, output: 10, cache_read: 0.10}
    thinking_types: [adaptive]
    thinking_off_limits_effort: false
    reads_thinking: [claude-haiku-5-5, claude-sonnet-5-5, claude-opus-5, claude-opus-5-5]

  # Opus

  claude-opus-4-5:
    like: claude-haiku-4-5
    rank: 2
    prices: {input: 5, output: 25, cache_read: 0.50}
    keeps_earlier_thinking: true
    computer_tools: []

  claude-opus-4-6:
    like: claude-sonnet-4-6
    rank: 2
    prices: {input: 5, output: 25, cache_read: 0.50}
    min_cacheable: 4096
    fast: true  # accepted and ignored

  claude-opus-4-7:
    like: claude-opus-4-6
    prices: {input: 5, output: 25, cache_read: 0.50}
    min_cacheable: 2048
    token_scale: 1.3
    thinking_types: [adaptive, disabled]
    efforts: [low, medium, high, xhigh, max]
    sampling: false
    fast: false

  claude-opus-4-8:
    like: claude-opus-4-7
    prices: {input: 5, output: 25, cache_read: 0.50}
    min_cacheable: 1024
    system_messages: true

  claude-opus-5:
    like: claude-opus-4-8
    prices: {input: 5, output: 25, cache_read: 0.50}
    min_cacheable: 512
    thinks_by_default: true
    thinking_off_limits_effort: true
    portable_thinking: false
    per_message_effort: true
    fast: true
    fast_multiplier: 2
    computer_tools: [computer_20251124, computer_toolset_20260801]

  claude-opus-5-5:
    like: claude-opus-5
    default_effort: medium
    prices: {input: 4, output: 20, cache_read: 0.20}
    thinking_types: [adaptive]
    thinking_off_limits_effort: false
    checks_thinking_prefix: true
    reads_thinking: [claude-haiku-5-5, claude-sonnet-5-5, claude-opus-5]
    forced_tool_choice: false
    computer_tools: [computer_toolset_20260801]

  claude-opus-5-6:
    like: claude-opus-5-5
    standard_schemas_only: true
    prices: {input: 4, output: 20, cache_read: 0.20}
    reads_thinking:
      - claude-haiku-5-5
      - claude-sonnet-5-5
      - claude-sonnet-5-6
      - claude-opus-5
      - claude-opus-5-5
      - claude-fable-5-2
      - claude-mythos-5-2
    fast: false  # may be refused; priced at double when it is served

  # Fable, and Mythos, which is the same model

  claude-fable-5:
    like: claude-opus-5-5
    default_effort: high
    rank: 3
    prices: {input: 10, output: 50, cache_read: 1.00}
    checks_thinking_prefix: false
    reads_thinking: [claude-opus-5, claude-fable-5, claude-mythos-5]
    per_message_effort: false
    forced_tool_choice: true
    fast: false
    fast_multiplier: 1
    computer_tools: [computer_20251124, computer_toolset_20260801]

  claude-fable-5-1:
    like: claude-fable-5
    prices: {input: 10, output: 50, cache_read: 0.25}
    checks_thinking_prefix: true
    reads_thinking:
      - claude-opus-5
      - claude-opus-5-5
      - claude-fable-5
      - claude-fable-5-1
      - claude-mythos-5
      - claude-mythos-5-1
    per_message_effort: true
    forced_tool_choice: false

  claude-fable-5-2:
    like: claude-fable-5-1
    prices: {input: 8, output: 40, cache_read: 0.20}
    reads_thinking:
      - claude-haiku-5-5
      - claude-sonnet-5-5
      - claude-opus-5
      - claude-opus-5-5
      - claude-fable-5
      - claude-fable-5-1
      - claude-fable-5-2
      - claude-mythos-5
      - claude-mythos-5-1
      - claude-mythos-5-2
    fast: true
    fast_multiplier: 2
    computer_tools: [computer_toolset_20260801]

  claude-mythos-5: {like: claude-fable-5}
  claude-mythos-5-1: {like: claude-fable-5-1}
  claude-mythos-5-2: {like: claude-fable-5-2}
