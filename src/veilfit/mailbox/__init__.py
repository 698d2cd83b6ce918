"""Carriers of envelopes. None is trusted."""
