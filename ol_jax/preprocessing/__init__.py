"""Feature selection, rebalancing of classes, and anomaly detection."""
