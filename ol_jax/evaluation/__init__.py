"""Accuracy against cost, and how far certainty can be trusted. All of it is read from traces."""
