"""The books: one record per upstream call, and everything that is read from those records."""
