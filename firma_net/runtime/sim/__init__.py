"""The simulated clock, transport and host."""
