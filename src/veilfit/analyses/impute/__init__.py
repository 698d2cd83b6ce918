"""Multiple imputation by chained equations, whose models are fitted on all sites' rows."""
