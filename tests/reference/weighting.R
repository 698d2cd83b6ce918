# Rscript weighting.R > weighting.json
# Propensity weights for rotterdam, and each analysis that takes them, on the pooled rows.
library(survival)
library(sandwich)
library(survey)
invisible(Sys.setlocale("LC_COLLATE", "C"))
rows <- read.csv("../data/rotterdam.csv", stringsAsFactors = TRUE)
tight <- list(epsilon = 1e-14, maxit = 100)
# glm() takes its errors from the step before the last, so it runs twice.
twice <- function(formula, family, w) {
  environment(formula) <- environment()
  start <- coef(glm(formula, family, rows, weights = w, control = tight))
  glm(formula, family, rows, weights = w, start = start, control = tight)
}
score <- twice(hormon ~ age + meno + size + log1p(nodes) + chemo, binomial, rep(1, nrow(rows)))
p <- fitted(score)
exposed <- rows$hormon == 1
ate <- ifelse(exposed, 1 / p, 1 / (1 - p))
weights <- list(ATE = ate, ATT = ifelse(exposed, 1, p / (1 - p)), ATO = ifelse(exposed, 1 - p, p),
                capped = pmin(ate, 20))
rows$step <- pmin(ceiling(rows$dtime / 90), 40) * 90
rows$died <- as.integer(rows$death == 1 & rows$dtime <= 3600)
estimates <- function(fit, v = sandwich(fit)) list(estimate = unname(coef(fit)), se = unname(sqrt(diag(v))))

balance <- function(w) {
  x <- model.matrix(score)[, -1]
  spread <- sqrt((apply(x[exposed, ], 2, var) + apply(x[!exposed, ], 2, var)) / 2)
  means <- function(arm) colSums(x[arm, ] * w[arm]) / sum(w[arm])
  unname((means(exposed) - means(!exposed)) / spread)
}

curve <- function(own, w) {
  fit <- survfit(Surv(step, died) ~ 1, rows[own, ], weights = w[own], robust = TRUE)
  at <- summary(fit, times = c(900, 1800, 3600))
  area <- function(w) {
    fit <- survfit(Surv(step, died) ~ 1, rows[own, ], weights = w)
    sum(diff(c(0, fit$time, 3600)) * c(1, fit$surv))
  }
  # The infinitesimal jackknife by differences, for one of each set of people who leave alike.
  kind <- paste(rows$step, rows$died)[own]
  slopes <- sapply(split(seq_along(kind), kind), function(alike) {
    nudge <- 1e-3 * (seq_along(kind) == alike[1]) * w[own][alike[1]]
    (area(w[own] + nudge) - area(w[own] - nudge)) / (2 * sum(nudge))
  })
  list(survival = at$surv, se = at$std.err, lower = at$lower, upper = at$upper,
       rmst = area(w[own]), rmst_se = sqrt(sum((slopes[kind] * w[own])^2)))
}

table1 <- function(w) {
  design <- svydesign(~1, weights = w, data = rows)
  lapply(list(all = design, `0` = subset(design, hormon == 0), `1` = subset(design, hormon == 1)),
         function(own) list(mean = coef(svymean(~pgr, own))[[1]], sd = sqrt(svyvar(~pgr, own)[[1]]),
                            weighted = unname(coef(svytotal(~size, own))),
                            percent = 100 * unname(coef(svymean(~size, own)))))
}

case <- function(w) {
  cox <- function(formula, ...) {
    environment(formula) <- environment()
    coxph(formula, rows, weights = w, robust = TRUE, eps = 1e-11, ...)
  }
  robust <- function(fit) estimates(fit, vcov(fit))
  list(
    before = balance(rep(1, nrow(rows))), after = balance(w),
    effective_n = unname(tapply(w, exposed, function(own) sum(own)^2 / sum(own^2))),
    curves = list(curve(!exposed, w), curve(exposed, w)),
    logrank = cox(Surv(step, died) ~ hormon, ties = "breslow")$rscore[[1]],
    stratified_logrank = cox(Surv(step, died) ~ size + strata(hormon), ties = "breslow")$rscore[[1]],
    table1 = table1(w),
    fits = list(
      cox = robust(cox(Surv(dtime, death) ~ hormon + age + strata(era))),
      shared = robust(cox(Surv(step, died) ~ hormon)),
      linear = estimates(lm(log1p(er) ~ hormon + age, rows, weights = w)),
      logistic = estimates(twice(death ~ hormon + size, quasibinomial, w)),
      poisson = estimates(twice(death ~ hormon + offset(log(dtime)), quasipoisson, w)),
      gamma = estimates(twice(rtime ~ hormon + age, Gamma("log"), w))
    )
  )
}

# The plan of docs/observational.md.
paper <- function(rows) {
  p <- fitted(glm(hormon ~ age + meno + size + factor(grade) + nodes + pgr + er + chemo + year,
                  binomial, rows, control = tight))
  w <- ifelse(rows$hormon == 1, 1 - p, p)
  fit <- coxph(Surv(dtime, death) ~ hormon + strata(era), rows, weights = w, robust = TRUE, eps = 1e-11)
  curves <- survfit(Surv(ceiling(dtime / 365.25 * 4) / 4, death) ~ hormon, rows, weights = w)
  list(arms = as.vector(table(rows$hormon)), effect = unname(c(coef(fit), sqrt(vcov(fit)))),
       survival = summary(curves, times = c(2, 4, 6, 8, 10))$surv)
}

found <- c(lapply(weights, case), list(paper = paper(subset(rows, nodes > 0 & year >= 1982))),
           list(score = estimates(score, vcov(score)), cut = sum(ate > 20)))
cat(jsonlite::toJSON(found, digits = I(12), auto_unbox = TRUE), "\n")
