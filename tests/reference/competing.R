# Rscript competing.R > competing.json
library(survival)
mgus <- read.csv("../data/mgus.csv")
mgus$cause <- factor(mgus$cause, c("censored", "cancer", "death"))
mgus$id <- seq_len(nrow(mgus))
mgus$w <- 0.5 + mgus$age %% 3
mgus$family <- paste(mgus$site, mgus$age)

incidence <- lapply(split(mgus, mgus$sex), function(rows) {
  rows$year <- ceiling(rows$time / 12) * 12
  s <- summary(survfit(Surv(year, cause) ~ 1, rows), times = seq(12, 240, 12))
  lapply(c(cancer = 2, death = 3), function(k) list(
    incidence = s$pstate[, k], se = s$std.err[, k], lower = s$lower[, k], upper = s$upper[, k],
    at_risk = s$n.risk[, 1]
  ))
})

fine_gray <- function(right, cause, by = "site", weighted = FALSE, cluster = "id") {
  rows <- mgus[complete.cases(mgus[all.vars(as.formula(paste("~", right)))]), ]
  long <- do.call(rbind, lapply(split(rows, rows[by]), function(own) {
    finegray(Surv(time, cause) ~ ., own, etype = cause)
  }))
  long$stratum <- interaction(long[by])
  long$fgwt <- long$fgwt * if (weighted) long$w else 1
  long$group <- long[[cluster]]
  formula <- paste("Surv(fgstart, fgstop, fgstatus) ~", right, "+ strata(stratum)")
  fit <- coxph(as.formula(formula), long, fgwt, cluster = group, ties = "breslow", eps = 1e-11)
  list(estimate = unname(coef(fit)), se = unname(sqrt(diag(vcov(fit)))))
}
fits <- list(
  cancer = fine_gray("age + sex + mspike", "cancer"),
  death = fine_gray("age * sex + offset(mspike / 10)", "death"),
  strata = fine_gray("age + mspike", "cancer", c("site", "sex")),
  weights = fine_gray("sex + mspike", "cancer", weighted = TRUE),
  cluster = fine_gray("sex + mspike", "death", cluster = "family")
)
cat(jsonlite::toJSON(list(incidence = incidence, finegray = fits), digits = NA), "\n")
