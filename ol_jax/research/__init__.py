"""Benchmarks, sweeps, and the paper's figures and baselines."""
