"""Buying for samples whose values are not in a table yet: one at a time, or in batches."""
