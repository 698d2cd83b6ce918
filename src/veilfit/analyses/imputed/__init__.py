"""An analysis with `imputed_by`: it runs once in each imputation, and the results are pooled."""
