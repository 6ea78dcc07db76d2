"""One conversation in one file, and the check that its decisions can be made again."""
