"""The algorithms, one to a file. Each declares its messages, and what `inspect` shows of it."""
