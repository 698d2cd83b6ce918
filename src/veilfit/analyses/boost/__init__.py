"""Boosted trees, which exist only with epsilon: exact ones are known to give rows back."""
