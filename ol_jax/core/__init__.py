"""The learner as pure JAX: no files, no clocks, no checks on input."""
