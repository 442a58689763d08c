"""From values to bins: quantile sketches, cuts, feature bundles and binned blocks."""
