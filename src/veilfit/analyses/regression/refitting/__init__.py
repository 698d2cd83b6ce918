"""Validation of a regression: it is fitted again without each fold or site, and scores that."""
