"""tokenthrift beside a bare relay, the LiteLLM proxy and Headroom. See benchmarks/README.md."""
