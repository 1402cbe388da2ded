"""Runs the actors: on a simulated clock and network, or on real sockets."""
