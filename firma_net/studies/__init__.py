"""Whole studies: a comparison of protocols, and sweeps over many of those."""
