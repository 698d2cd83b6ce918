"""Exact regression: `sums` is what leaves a site, `lead` asks for it, and `families` vary it."""
