# Bolder routing, where more work is misjudged; and stale tool results and inputs are trimmed.
version: 1
extends: balanced

routing:
  confidence:
    haiku: 0.3   # go to Haiku only at this probability or more
    opus: 0.3    # stay on Opus from this probability

trim:
  enabled: true
  min_tokens: 200   # over twice the note that takes its place
