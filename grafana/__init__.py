"""Dashboards, Prometheus rules and a compose file. Not part of the installed package."""
