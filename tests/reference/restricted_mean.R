# Rscript restricted_mean.R > restricted_mean.json
library(survival)
lung <- read.csv("../data/lung.csv")
lung$days <- ceiling(lung$time / 30) * 30
found <- summary(survfit(Surv(days, status == 2) ~ sex, lung), rmean = 900)$table
cat(jsonlite::toJSON(list(estimate = unname(found[, "rmean"]), se = unname(found[, "se(rmean)"])), digits = NA))
