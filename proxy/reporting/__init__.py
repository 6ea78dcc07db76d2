"""What is read from the ledger, as data, JSON, CSV and terminal tables."""
