"""Traffic kept on disk, and what is done with it: capture, replay, bundles and handoff."""
