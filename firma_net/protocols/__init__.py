"""The protocols, one to a file, and what they stand on: `Node`, `Ring`, `Graph` and `Star`."""
