"""The trained model, and what it does with new rows."""
