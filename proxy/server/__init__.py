"""The gateway behind a socket."""
