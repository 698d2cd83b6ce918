"""What may be opened: the disclosure rules, and differential privacy."""
