"""Choosing one set of features for all samples."""
