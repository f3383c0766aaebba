"""Learning while buying: predict each sample as it comes, and learn once its label does."""
