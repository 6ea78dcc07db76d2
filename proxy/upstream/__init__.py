"""Reaching the providers."""
