"""The ledger's types: one record per upstream call, its sums, and the terms of queries."""
