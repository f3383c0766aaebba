"""The way in to a training loop of your own, around the paper's pure learner. See `docs/python.md`."""

from ol_jax.methods.opportunistic.method import new_learner

__all__ = ["new_learner"]
