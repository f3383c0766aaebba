"""Run folders, and models as JSON and named arrays."""
