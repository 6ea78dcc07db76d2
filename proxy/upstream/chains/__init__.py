"""The clouds' standard credential chains, for providers that set `credential_chain`."""
