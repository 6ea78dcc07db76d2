"""The Prometheus series. docs/metrics.md lists them."""
