"""Feature selection, remedies for imbalance, and anomaly detection."""
