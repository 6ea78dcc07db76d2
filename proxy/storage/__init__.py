"""What outlives the process: rewrite records, planner state and the ledger."""
