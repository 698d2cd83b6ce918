"""Propensity scores, and the weights that other analyses take from them."""
