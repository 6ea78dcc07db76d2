"""Running an agent behind a gateway, for `tokenthrift run`."""
