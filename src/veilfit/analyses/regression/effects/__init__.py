"""The exposure's effect on the outcome's own scale, by standardisation."""
