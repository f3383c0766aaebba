from ol_jax.cli import run

run()
