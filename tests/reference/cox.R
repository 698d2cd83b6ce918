# Rscript cox.R > cox.json
library(survival)
lung <- subset(read.csv("../data/lung.csv"), !is.na(inst))
formulas <- c(
  "Surv(time, status == 2) ~ age + sex + ph.ecog + ph.karno + wt.loss",
  "Surv(time, status == 2) ~ age * sex + log(meal.cal) + I((age - 60)^2)",
  "Surv(time/365.25, status == 2) ~ age + offset(wt.loss/100) + strata(sex)"
)
fits <- list()
for (formula in formulas) for (ties in c("efron", "breslow")) {
  fit <- coxph(as.formula(paste(formula, "+ strata(inst)")), lung, ties = ties, eps = 1e-11)
  s <- summary(fit)$coefficients
  fits[[length(fits) + 1]] <- list(
    formula = formula, ties = ties, n = fit$n, events = fit$nevent, loglik = fit$loglik[2],
    terms = I(unname(cbind(s[, 1], s[, 3], confint(fit), s[, 5])))
  )
}
cat(jsonlite::toJSON(fits, auto_unbox = TRUE, digits = NA), "\n")
