"""Models and their training. Only the workers, and the profiling of a user's model, need torch."""
