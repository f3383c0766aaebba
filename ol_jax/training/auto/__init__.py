"""Fitting the methods `mixture` and `auto`. `fitting.py` has the steps in order."""
