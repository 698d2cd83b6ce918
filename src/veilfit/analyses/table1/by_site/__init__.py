"""Table 1 with a column for each site, which each site makes of its own rows."""
