"""Regression with epsilon: a survey of the columns, and then a search on noisy scores."""
