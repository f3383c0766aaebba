"""Training: recipes, the loop around the pure learner, checkpoints and the run folder."""
