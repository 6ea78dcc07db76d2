"""tokenthrift beside a bare relay, the LiteLLM proxy and Headroom. See docs/performance.md."""
