"""Remedies for rare classes, and for rare values of a number."""
