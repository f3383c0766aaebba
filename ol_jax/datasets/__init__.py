"""Data sets by name or by path, split and priced."""
