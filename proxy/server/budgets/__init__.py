"""Budgets, rate limits and gates: what a request may spend, agreed through the database."""
