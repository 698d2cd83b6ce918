"""The exposure's effect in each level of some columns, from one refit for each column."""
