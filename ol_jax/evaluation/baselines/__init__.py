"""Other ways to buy, which yield the same traces as the learned policy."""
