"""Made-up rows that fit a plan: clues about each column, a recipe from those, and draws."""
