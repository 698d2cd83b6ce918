"""Each site's own estimate of the exposure, and their pooling by meta-analysis."""
