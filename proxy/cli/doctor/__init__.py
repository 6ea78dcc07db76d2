"""Checks of a user's set-up, and tests of what the gateway assumes about their upstream."""
