"""Learn which feature to buy next, and when to stop."""
