"""Scoring how strange a row is."""
