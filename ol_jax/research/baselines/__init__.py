"""The eight methods that the paper compares itself with."""
