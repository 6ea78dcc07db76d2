"""Models that do not speak Anthropic's API, reached through litellm in a process of its own."""
