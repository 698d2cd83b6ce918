# The paper of docs/trial.md, on the pooled rows. Rscript trial.R > trial.json
library(survival)
rows <- subset(read.csv("../data/cgd.csv"), age >= 2 & age < 35)
rows$drug <- rows$treat == "rIFN-g"
first <- subset(rows, tstart == 0)
first$band <- cut(first$age, c(0, 12, Inf))
effect <- function(fit) unname(c(coef(fit)["drugTRUE"], sqrt(vcov(fit)["drugTRUE", "drugTRUE"])))
curves <- survfit(Surv(pmin(ceiling(tstop / 30) * 30, 300), status & tstop <= 300) ~ drug, first)
risk <- suppressWarnings(glm(status & tstop <= 240 ~ drug + age + center, binomial, first,
  control = list(epsilon = 1e-14, maxit = 100)
))
cat(jsonlite::toJSON(list(
  arms = as.list(table(first$treat)),
  effects = list(
    Primary = effect(coxph(Surv(tstop, status) ~ drug + strata(center), first)),
    `Risk by day 240` = effect(risk),
    `All infections` = effect(coxph(Surv(tstart, tstop, status) ~ drug + strata(center), rows, cluster = id))
  ),
  bands = unname(tail(coef(coxph(Surv(tstop, status) ~ band + band:as.numeric(drug) + strata(center), first)), 2)),
  rmst = unname(summary(curves, rmean = 300)$table[, "rmean"])
), auto_unbox = TRUE, digits = 12), "\n")
