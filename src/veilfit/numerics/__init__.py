"""Arithmetic and minimisers that know no model and no protocol."""
