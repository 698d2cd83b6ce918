"""A steward's work as pages in a browser on the same machine. It calls what the commands call."""
