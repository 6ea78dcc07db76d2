"""The HTTP server around the gateway: access, budgets, dialects and workers."""
