"""The gateway: read, identify, classify, plan, render, relay, settle."""
