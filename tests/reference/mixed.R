# Rscript mixed.R > mixed.json
# Each case holds a plan's keys, and what lme4 gives on the pooled rows.
library(lme4)

# Made-up visits of 180 patients at 12 sites. The file is kept, so the tests need no R.
set.seed(18)
site <- rep(1:12, c(8, 10, 30, 12, 20, 9, 15, 22, 6, 18, 16, 14))
id <- rep(seq_along(site), sample(1:6, length(site), TRUE))
visits <- data.frame(site = site[id], id = id, week = ave(id, id, FUN = seq_along) + 10,
                     age = round(rnorm(180, 60, 10))[id], x = round(rnorm(length(id)), 2),
                     arm = sample(c("a", "b", "c"), 180, TRUE)[id],
                     urban = site[id] %% 2, trials = sample(1:6, length(id), TRUE))
eta <- with(visits, 0.5 * x + 0.02 * (age - 60) + 0.4 * (arm == "b") + rnorm(12, 0, 0.7)[site] +
              rnorm(12, 0, 0.5)[site] * x + rnorm(180, 0, 0.8)[id] +
              rnorm(180, 0, 0.3)[id] * (week - 12))
n <- length(eta)
visits <- transform(visits, y = round(100 + 10 * (eta + rnorm(n)), 1), noise = round(rnorm(n), 2),
                    event = rbinom(n, 1, plogis(eta)), won = rbinom(n, trials, plogis(eta)),
                    count = rpois(n, trials * exp(eta / 2)))
visits$flat <- round(visits$noise - 0.9 * ave(visits$noise, visits$site), 3)
visits$x[seq(5, n, 37)] <- NA
write.csv(visits, "../data/visits.csv", row.names = FALSE, quote = FALSE, na = "")

case <- function(model, formula, ...) {
  keys <- list(...)
  visits$w <- if (is.null(keys$weights)) 1 else visits[[keys$weights]]
  tight <- list(rhoend = 1e-10, maxfun = 1e5)
  fit <- if (model == "linear") {
    lmer(as.formula(formula), visits, REML = !identical(keys$reml, FALSE), weights = w,
         control = lmerControl("bobyqa", optCtrl = tight))
  } else {
    glmer(as.formula(formula), visits, if (model == "logistic") binomial else poisson,
          nAGQ = max(keys$quadrature, 1),
          control = glmerControl("bobyqa", optCtrl = tight, tolPwrss = 1e-13))
  }
  parts <- VarCorr(fit)
  groups <- sub("^id:site$", "id", sub("\\.[0-9]$", "", names(parts)))
  # With quadrature, lme4 leaves out the saturated model's log-likelihood.
  saturated <- if (model == "poisson" && !is.null(keys$quadrature)) {
    sum(dpois(getME(fit, "y"), getME(fit, "y"), log = TRUE))
  } else 0
  list(keys = c(list(model = model, formula = formula), keys), n = nobs(fit),
       estimate = I(unname(fixef(fit))), se = I(sqrt(unname(diag(as.matrix(vcov(fit)))))),
       loglik = as.numeric(logLik(fit)) + saturated, aic = AIC(fit) - 2 * saturated,
       sigma = if (model == "linear") sigma(fit),
       covariance = lapply(split(parts, groups), function(own) unname(as.matrix(bdiag(own)))),
       own = if ("site" %in% groups) unname(as.matrix(ranef(fit)$site)))
}

cat(jsonlite::toJSON(list(
  "site" = case("linear", "y ~ x + age + arm + urban + (1 | site)"),
  "maximum likelihood" = case("linear", "y ~ x + (1 | id)", reml = FALSE),
  "slope" = case("linear", "y ~ x + week + (1 + week | id)"),
  "uncorrelated" = case("linear", "y ~ x + (x || site)"),
  "slope alone" = case("linear", "y ~ age + (0 + x | site)"),
  "factor slopes" = case("linear", "y ~ arm + (arm | site)"),
  "nested" = case("linear", "y ~ x + age + (1 | site/id)"),
  "nested slopes" = case("linear", "y ~ x + week + (x | site) + (week | id)"),
  "weights" = case("linear", "y ~ x + offset(age) + (1 | site) + (1 | id)", weights = "trials"),
  "no intercept" = case("linear", "y ~ 0 + arm + (1 | site)"),
  "zero" = case("linear", "flat ~ x + (1 | site)"),
  "laplace" = case("logistic", "event ~ x + arm + (1 | site)"),
  "quadrature" = case("logistic", "event ~ x + (1 | id)", quadrature = 15),
  "few nodes" = case("logistic", "event ~ x + (1 | id)", quadrature = 3),
  "logistic slope" = case("logistic", "event ~ x + (x | site)"),
  "logistic zero" = case("logistic", "I(flat > 0) ~ x + (1 | site)"),
  "trials" = case("logistic", "cbind(won, trials - won) ~ x + (1 + x | id)"),
  "poisson" = case("poisson", "count ~ x + offset(log(trials)) + (1 | id)"),
  "poisson slope" = case("poisson", "count ~ x + offset(log(trials)) + (x | site)"),
  "poisson quadrature" = case("poisson", "count ~ x + (1 | site)", quadrature = 7)
), auto_unbox = TRUE, digits = 10, null = "null"), "\n")
