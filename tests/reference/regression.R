# Rscript regression.R > regression.json
# Each case holds a plan's keys, and the entry that R gives on the pooled rows.
library(survival)
library(sandwich)
invisible(Sys.setlocale("LC_COLLATE", "C"))

chisq <- function(x, df) list(chisq = x, df = df, p = pchisq(x, df, lower.tail = FALSE))
wald <- function(b, v, k, df = Inf) {
  test <- chisq(drop(b[k] %*% solve(v[k, k], b[k])), length(k))
  modifyList(test, list(p = pf(test$chisq / length(k), length(k), df, lower.tail = FALSE)))
}
cluster_df <- function(rows, cluster) if (is.null(cluster)) Inf else length(unique(rows[[cluster]])) - 1
# With clusters, or weights that are not whole, the likelihood supports no test.
pseudo <- function(cluster, weights) !is.null(cluster) || any(weights %% 1 != 0)

estimates <- function(b, v, df) {
  se <- sqrt(diag(v))
  unname(cbind(b, se, b - qt(0.975, df) * se, b + qt(0.975, df) * se, 2 * pt(-abs(b / se), df)))
}

glm_case <- function(data, model, formula, weights = NULL, robust = NULL, cluster = NULL) {
  rows <- get(data)
  rows$w. <- if (is.null(weights)) 1 else rows[[weights]]
  rows <- subset(rows, w. > 0 & complete.cases(model.frame(formula, rows, na.action = na.pass)))
  family <- switch(model, logistic = binomial, poisson = poisson)
  tight <- list(epsilon = 1e-14, maxit = 100)
  fit <- if (model == "linear") lm(as.formula(formula), rows, weights = w.) else {
    # glm() takes its errors from the step before the last, so it runs twice.
    start <- coef(glm(as.formula(formula), family, rows, w., control = tight))
    glm(as.formula(formula), family, rows, w., start = start, control = tight)
  }
  b <- coef(fit)
  v <- if (!is.null(cluster)) vcovCL(fit, rows[[cluster]], type = "HC0", cadjust = FALSE) else
    if (isTRUE(robust) || pseudo(NULL, rows$w.)) sandwich(fit) else vcov(fit)
  term <- attr(model.matrix(fit), "assign")
  tests <- function(k) {
    x <- model.matrix(fit)[, -k, drop = FALSE]
    y <- model.response(model.frame(fit))
    ratio <- if (model == "linear") {
      rss <- sum(rows$w. * lm.wfit(x, y, rows$w., offset = fit$offset)$residuals^2)
      nobs(fit) * log(rss / deviance(fit))
    } else {
      glm.fit(x, fit$y, fit$prior.weights, offset = fit$offset, family = family(), control = tight)$deviance -
        deviance(fit)
    }
    list(wald = wald(b, v, k, cluster_df(rows, cluster)),
         likelihood_ratio = if (pseudo(cluster, rows$w.)) NA else chisq(ratio, length(k)))
  }
  entry <- list(n = nobs(fit), loglik = c(logLik(fit)), deviance = deviance(fit), aic = AIC(fit),
                df_residual = df.residual(fit))
  if (any(term > 0)) entry$tests <- tests(which(term > 0))
  if (model != "linear") entry$null_deviance <- fit$null.deviance
  if (model == "linear" && is.null(fit$offset)) {
    s <- summary(fit)
    entry <- c(entry, sigma = s$sigma, r_squared = s$r.squared, adjusted_r_squared = s$adj.r.squared)
    if (any(term > 0) && identical(v, vcov(fit))) entry$f_test <- list(f = s$fstatistic[[1]])
  }
  list(
    data = data, model = model, entry = entry,
    keys = Filter(length, list(formula = formula, weights = weights, robust = robust, cluster = cluster)),
    estimates = estimates(b, v, min(cluster_df(rows, cluster), if (model == "linear") df.residual(fit))),
    term_tests = lapply(unique(term[duplicated(term)]), function(t) tests(which(term == t))),
    predicted = unname(head(fitted(fit), 5))
  )
}

cox_case <- function(data, left, right, ...) {
  keys <- list(formula = paste(left, "~", right), ...)
  rows <- get(data)
  rows <- rows[complete.cases(rows[all.vars(as.formula(keys$formula))]), ]
  first <- rows[1:3, ]
  rows$y. <- y <- eval(str2lang(left), rows)
  if (shared <- !is.null(keys$grid)) {
    keys$baseline <- "shared"
    times <- ceiling(unclass(y)[, -ncol(y), drop = FALSE] / keys$grid$step) * keys$grid$step
    event <- y[, ncol(y)] == 1 & times[, ncol(times)] <= keys$grid$end
    times <- pmin(times, keys$grid$end)
    rows$y. <- if (ncol(y) == 2) Surv(times[, 1], event) else Surv(times[, 1], times[, 2], event)
    rows <- rows[!is.na(rows$y.), ]
  }
  arguments <- Filter(length, list(
    formula = as.formula(paste("y. ~", right, if (!shared) "+ strata(site)")), data = rows,
    ties = c(keys$ties, "efron")[1], eps = 1e-11, x = TRUE, model = TRUE,
    weights = if (!is.null(keys$weights)) rows[[keys$weights]],
    cluster = if (!is.null(keys$cluster)) rows[[keys$cluster]], robust = keys$robust,
    id = if (isTRUE(keys$robust)) seq_len(nrow(rows))
  ))
  fit <- do.call(coxph, arguments)
  b <- coef(fit)
  df <- cluster_df(rows, keys$cluster)
  untested <- pseudo(keys$cluster, arguments$weights)
  strata <- if (is.null(fit$strata)) rep(1, fit$n) else fit$strata
  offset <- c(model.offset(fit$model), rep(0, fit$n))[1:fit$n]
  tests <- function(k) {
    x <- fit$x[, -k, drop = FALSE]
    formula <- if (ncol(x)) fit$y ~ x + strata(strata) + offset(offset) else NULL
    smaller <- if (is.null(formula)) fit$loglik[1] else
      coxph(formula, weights = arguments$weights, ties = fit$method, eps = 1e-11, robust = FALSE)$loglik[2]
    list(wald = wald(b, vcov(fit), k, df),
         likelihood_ratio = if (untested) NA else chisq(2 * (fit$loglik[2] - smaller), length(k)))
  }
  within <- interaction(strata, rows$site)
  risk <- round(fit$linear.predictors, 12)
  pairs <- concordance(fit$y ~ risk + strata(within), weights = arguments$weights, reverse = TRUE)
  entry <- list(n = fit$n, events = fit$nevent, loglik = fit$loglik[2], aic = AIC(fit),
                concordance = pairs$concordance, tests = tests(seq_along(b)))
  case <- list(
    data = data, model = "cox", keys = keys, entry = entry, estimates = estimates(b, vcov(fit), df),
    term_tests = unname(lapply(Filter(function(k) length(k) > 1, fit$assign), tests)),
    hazards = if (untested) list() else unname(cox.zph(fit, transform = "identity")$table)
  )
  if (shared && is.null(fit$strata)) {
    case$times <- keys$grid$step * 1:4
    case$survival <- t(unname(summary(survfit(fit, first, se.fit = FALSE), case$times)$surv))
  }
  case
}

print_cases <- function(cases) cat(jsonlite::toJSON(cases, auto_unbox = TRUE, digits = 12), "\n")

if (sys.nframe() == 0) {
  lung <- transform(subset(read.csv("../data/lung.csv"), !is.na(inst)), site = inst %% 3,
                    whole = age %% 3 + 1, part = (age %% 7 + 1) / 5, some = age %% 4)
  cgd <- transform(read.csv("../data/cgd.csv", stringsAsFactors = TRUE), site = id %% 3,
                   part = (age %% 7 + 1) / 5, band = c("a", "b", "c")[age %% 3 + 1])
  # No grid below loses an event of these.
  long <- subset(cgd, tstop - tstart > 20)
  survival <- "Surv(time, status == 2)"
  spells <- "Surv(tstart, tstop, status)"
  print_cases(list(
    glm_case("lung", "linear", "wt.loss ~ age * sex + factor(ph.ecog) + log(time)"),
    glm_case("lung", "linear", "wt.loss ~ age + factor(ph.ecog) + offset(sex)", "some", robust = TRUE),
    glm_case("lung", "linear", "wt.loss ~ 0 + factor(sex) + age", "part"),
    glm_case("lung", "linear", "wt.loss ~ 1"),
    glm_case("cgd", "linear", "tstop ~ treat + band", cluster = "id"),
    glm_case("cgd", "logistic", "treat ~ age + band + inherit", cluster = "id"),
    glm_case("lung", "logistic", "I(status == 2) ~ age + sex + offset(log(time))", "part"),
    glm_case("lung", "logistic", "I(pat.karno / 100) ~ 0 + age + sex", "ph.karno", robust = TRUE),
    glm_case("lung", "logistic", "I(status == 2) ~ 1"),
    glm_case("cgd", "poisson", "status ~ treat + band + offset(log(tstop - tstart))", cluster = "id"),
    glm_case("lung", "poisson", "time ~ 0 + factor(ph.karno) + age", "some"),
    glm_case("cgd", "logistic", "cbind(status + 1, age) ~ treat / tstop"),
    glm_case("lung", "linear", "age ~ sex + I(wt.loss > 10 | meal.cal < 600)"),
    cox_case("lung", "Surv(event = status == 2, time = time)", "age:strata(sex) + ph.ecog"),
    cox_case("lung", survival, "age + factor(ph.karno) + sex", robust = TRUE),
    cox_case("lung", "Surv(time / 30, status == 2)", "age * sex + offset(wt.loss / 50)", weights = "whole"),
    cox_case("lung", survival, "ph.ecog + strata(sex)", weights = "part", ties = "breslow"),
    cox_case("lung", "Surv(ph.karno, status == 2)", "age + sex", weights = "part"),
    cox_case("cgd", spells, "treat + band + strata(sex)", cluster = "id", weights = "part"),
    cox_case("lung", survival, "age + factor(ph.karno) + offset(sex / 2)", grid = list(step = 30, end = 720)),
    cox_case("lung", survival, "age + ph.ecog + strata(sex)", grid = list(step = 90, end = 1080), weights = "part"),
    cox_case("long", spells, "treat + age", grid = list(step = 10, end = 300), cluster = "id", ties = "breslow"),
    cox_case("long", spells, "treat + band", grid = list(step = 20, end = 400), cluster = "id")
  ))
}
