"""Minimisers of a loss plus a penalty. They know no model and no protocol.

Each is a generator that yields what it needs evaluated, so the same code runs on sealed sums and
on rows in the clear.
"""
