"""The scikit-learn estimators, and a stream that takes arrays and data frames."""
