"""Ways to learn a `ValueModel`, as pure JAX."""
