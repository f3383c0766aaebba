"""Pure JAX that every method shares: no files, no clocks, no checks on input."""
