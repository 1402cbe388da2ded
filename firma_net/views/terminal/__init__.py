"""Draws runs and sweeps in a terminal: live while they go on, and as tables when they end."""
