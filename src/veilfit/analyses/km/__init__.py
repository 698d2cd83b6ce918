"""Kaplan-Meier curves and the log-rank test, on a grid of times."""
