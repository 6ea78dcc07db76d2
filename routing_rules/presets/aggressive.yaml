# Bolder routing: more work goes to cheaper models, and more of it will be misjudged.
version: 1
extends: balanced

routing:
  confidence:
    haiku: 0.45  # go to Haiku only at this probability or more
    opus: 0.3    # stay on Opus from this probability
