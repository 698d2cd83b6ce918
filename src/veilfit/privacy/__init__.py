"""What may be opened: the disclosure rules."""
