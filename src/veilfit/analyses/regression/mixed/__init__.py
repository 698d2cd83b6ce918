"""Linear, logistic and Poisson regression with random effects."""
