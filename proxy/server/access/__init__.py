"""Who may use the gateway, and what they may reach. docs/security.md has the threat model."""
