"""Tables in memory, their encoding and their prices."""
