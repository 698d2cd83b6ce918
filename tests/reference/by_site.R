# Rscript by_site.R > by_site.json
# Each case holds a plan's keys, each site's own estimate, and their pooling by metafor.
library(survival)
library(metafor)

flchain <- read.csv("../data/flchain.csv")
flchain <- subset(flchain, futime > 0)
flchain$era <- pmin(flchain$sample.yr, 2000)
visits <- read.csv("../data/visits.csv")

pooled <- function(estimate, se) {
  fit <- rma(estimate, sei = se, control = list(threshold = 1e-12, maxiter = 10000))
  range <- predict(fit)
  list(estimate = fit$b[1], se = fit$se, lower = fit$ci.lb, upper = fit$ci.ub, p = fit$pval,
       tau2 = fit$tau2, q = fit$QE, q_p = fit$QEp, i2 = fit$I2 / 100,
       prediction_lower = range$pi.lb, prediction_upper = range$pi.ub)
}

case <- function(data, site, model, formula, exposure, term, fit) {
  own <- sapply(split(get(data), get(data)[[site]]), function(rows) {
    made <- fit(as.formula(formula), rows)
    c(coef(made)[[term]], sqrt(vcov(made)[term, term]))
  })
  list(data = data, site = site, keys = list(model = model, formula = formula, exposure = exposure),
       estimate = unname(own[1, ]), se = unname(own[2, ]), meta = pooled(own[1, ], own[2, ]))
}

family <- function(which) function(formula, rows) glm(formula, which, rows, epsilon = 1e-14)
cox <- function(formula, rows) coxph(formula, rows, model = TRUE, eps = 1e-11)
cat(jsonlite::toJSON(list(
  linear = case("visits", "site", "linear", "y ~ x + week", "x", "x", lm),
  poisson = case("visits", "site", "poisson", "count ~ x + offset(log(trials))", "x", "x",
                 family(poisson)),
  logistic = case("flchain", "era", "logistic", "death ~ sex + age", "sex", "sexM",
                  family(binomial)),
  cox = case("flchain", "era", "cox", "Surv(futime, death) ~ age + log(kappa)", "kappa",
             "log(kappa)", cox)
), auto_unbox = TRUE, digits = 12), "\n")
