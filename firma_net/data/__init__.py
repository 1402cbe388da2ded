"""Data sets, and how they are shared among clients."""
