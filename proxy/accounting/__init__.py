"""What a call cost, what it would have cost without the gateway, and why. No I/O here."""
