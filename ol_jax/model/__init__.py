"""The trained model, what it does with new rows, and its files."""
