"""Who may use the gateway, and what each of them may reach. docs/security.md says against whom."""
