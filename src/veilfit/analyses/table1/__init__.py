"""Table 1: a cohort's characteristics, by group."""
