"""A model as a file or a folder that runs without `ol_jax`. `docs/export.md` gives the formats."""

from ol_jax.export.writing import export

__all__ = ["export"]
