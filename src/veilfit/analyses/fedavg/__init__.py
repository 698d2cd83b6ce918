"""Federated averaging: sites train one model in turns, and only their summed updates are opened."""
