"""Recorded traffic, played through the gateway and the simulator on a virtual clock."""
