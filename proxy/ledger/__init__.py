"""The books: one record per upstream call, its sums, and the interfaces for reading them."""
