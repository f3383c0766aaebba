"""A small tree for one budget, which a person can follow by hand."""
