"""The Python face: rehearsals, and fits as objects."""
