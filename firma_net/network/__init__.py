"""The network model: shared links, TCP's congestion window, traces and faults."""
