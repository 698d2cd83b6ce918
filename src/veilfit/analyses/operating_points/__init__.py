"""A classifier's thresholds: where to cut its score, and what each cut flags and finds."""
