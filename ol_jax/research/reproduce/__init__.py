"""The paper's table and figures, from real data, with a verdict on each of its claims."""
