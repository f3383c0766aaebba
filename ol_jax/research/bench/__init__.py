"""Benchmarks on the networks of Table 1, with random weights and rows."""
