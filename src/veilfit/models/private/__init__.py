"""Differentially private regression, and what every private model builds on."""
