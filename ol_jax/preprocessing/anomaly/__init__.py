"""Anomaly scores for whole rows, and novelty flags for partly known ones."""
