# The same model sees the same information: cache markers, cache lifetime and shorter JSON.
version: 1
extends: balanced

routing:
  enabled: false
