"""Judging a model on rows that it was not trained on: operating points, and a site's gain."""
