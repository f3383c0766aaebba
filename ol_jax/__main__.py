from ol_jax.cli import main

main()
