"""A model over HTTP. Each request says all that is known of its samples, so the server keeps no state."""
