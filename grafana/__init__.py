"""Dashboards, Prometheus rules and a compose file. `tokenthrift grafana` writes them out."""
