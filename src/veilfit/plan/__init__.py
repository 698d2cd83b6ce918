"""Plans and formulas, as data. Nothing here sees a row."""
