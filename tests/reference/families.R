# Rscript families.R > families.json
# Each case holds a plan's keys, and what R gives on the pooled rows.
library(MASS)
library(nnet)
source("regression.R")

lung <- subset(read.csv("../data/lung.csv"), complete.cases(inst, ph.ecog, ph.karno))
lung <- transform(lung, whole = age %% 3 + 1, part = (time %% 7 + 1) / 5, grade = pmin(ph.ecog, 2),
                  band = c("a", "b", "c")[age %% 3 + 1], months = time %/% 30, dead = status - 1,
                  entry = ifelse(age %% 2, time %/% 3, 0), shift = ph.karno / 100,
                  rare = as.numeric(status == 2 & age %% 10 == 0))
lung$level <- factor(lung$grade)
tight <- list(epsilon = 1e-14, maxit = 200)

# Rows of the spline's terms at log times x, or of their slopes.
spline <- function(x, knots, slope = FALSE) {
  k <- log(c(knots, 1)[seq_along(knots)])
  cube <- function(at) if (slope) 3 * pmax(x - at, 0)^2 else pmax(x - at, 0)^3
  inner <- sapply(k[-c(1, length(k))], function(at) {
    share <- (max(k) - at) / (max(k) - min(k))
    cube(at) - share * cube(min(k)) - (1 - share) * cube(max(k))
  })
  cbind(if (slope) 0 else 1, if (slope) 1 + 0 * x else x, if (length(k)) inner)
}

# Each row's log-likelihood as a function of the parameters p, from R's own densities.
likelihood <- function(keys, right) {
  frame <- model.frame(as.formula(paste("~", right)), lung)
  x <- model.matrix(terms(frame), frame)
  if (keys$model %in% c("ordinal", "parametric")) x <- x[, -1, drop = FALSE]
  k <- seq_len(ncol(x))
  offset <- if (is.null(model.offset(frame))) 0 else model.offset(frame)
  eta <- function(p) drop(x %*% p[k]) + offset
  hazard <- function(p, t) exp(eta(p) + drop(spline(log(t), keys$knots) %*% p[-k]))
  own <- cbind(seq_len(nrow(x)), lung$grade + 1)
  family <- switch(keys$model,
    gamma = list(rows = function(p) -lung$time / exp(eta(p)) - eta(p), start = c(5, 0 * k[-1])),
    negbin = list(rows = function(p) dnbinom(lung$months, p[-k], mu = exp(eta(p)), log = TRUE),
                  start = c(1.5, 0 * k[-1], 1)),
    ordinal = list(start = c(0 * k, -1, 1), rows = function(p) {
      cuts <- c(-Inf, p[-k], Inf)
      log(plogis(cuts[lung$grade + 2] - eta(p)) - plogis(cuts[lung$grade + 1] - eta(p)))
    }),
    multinomial = list(start = 0 * c(k, k), rows = function(p) {
      odds <- exp(cbind(0, x %*% matrix(p, ncol(x))))
      log(odds[own] / rowSums(odds))
    }),
    parametric = list(start = c(0 * k, -6, 1, 0 * keys$knots[-(1:2)]), rows = function(p) {
      slope <- drop(spline(log(lung$time), keys$knots, TRUE) %*% p[-k])
      late <- grepl("entry", keys$formula) & lung$entry > 0
      ifelse(lung$dead, log(hazard(p, lung$time) * slope / lung$time), 0) - hazard(p, lung$time) +
        late * hazard(p, pmax(lung$entry, 1))
    }),
    logistic = list(start = 0 * k, rows = function(p) dbinom(lung$dead, 1, plogis(eta(p)), log = TRUE))
  )
  c(family, list(x = x, eta = eta))
}

slopes <- function(f, p, h = 2e-4) sapply(seq_along(p), function(j) {
  step <- h * (seq_along(p) == j)
  (8 * (f(p + step) - f(p - step)) - f(p + 2 * step) + f(p - 2 * step)) / (12 * h)
})
curvature <- function(f, p) slopes(function(q) slopes(f, q), p)

# Newton's method on numerical derivatives, with an L1 penalty by coordinate descent.
minimise <- function(f, p, l1 = 0 * p) {
  for (iteration in 1:50) {
    g <- slopes(f, p)
    h <- with(eigen(curvature(f, p), TRUE), vectors %*% (abs(values) * t(vectors)))
    step <- if (any(l1 > 0)) 0 * p else -solve(h, g)
    for (j in rep(seq_along(p), 1000 * any(l1 > 0))) {
      pull <- h[j, j] * (p[j] + step[j]) - g[j] - sum(h[j, ] * step)
      step[j] <- sign(pull) * max(abs(pull) - l1[j], 0) / h[j, j] - p[j]
    }
    if (max(abs(step)) < 1e-8) return(p + step)
    value <- function(q) suppressWarnings(f(q)) + sum(l1 * abs(q))
    while (!isTRUE(value(p + step) <= value(p) + 1e-9)) step <- step / 2
    p <- p + step
  }
  stop("no optimum")
}

fit_by_hand <- function(keys, right, w) {
  model <- likelihood(keys, right)
  x <- model$x
  loss <- function(p) -sum(w * model$rows(p))
  sds <- sqrt(diag(cov.wt(x, w, method = "ML")$cov))
  sds <- c(rep(sds, 1 + (keys$model == "multinomial")), 0 * model$start)[seq_along(model$start)]
  jeffreys <- function(p) log(det(crossprod(x, x * w * dlogis(model$eta(p))))) / 2
  penalty <- function(p) if (is.null(keys$firth)) sum(keys$l2) * sum((sds * p)^2) / 2 else -jeffreys(p)
  p <- minimise(function(p) loss(p) + penalty(p), model$start, sum(keys$l1) * sds)
  bread <- solve(curvature(loss, p))
  scores <- rowsum(w * slopes(model$rows, p), if (is.null(keys$cluster)) seq_along(w) else lung$inst)
  list(b = p, v = bread, sandwich = bread %*% crossprod(scores) %*% bread, loglik = -loss(p), x = x)
}

fit_by_package <- function(keys, right, w) {
  rows <- cbind(lung, w = w)
  formula <- as.formula(paste(sub("grade", "level", sub("~.*", "", keys$formula)), "~", right))
  fit <- switch(keys$model,
    gamma = glm(formula, Gamma("log"), rows, w, control = tight),
    negbin = glm.nb(formula, rows, w, control = list(epsilon = 1e-12, maxit = 200, trace = 0)),
    ordinal = polr(formula, rows, w, Hess = TRUE, control = list(reltol = 1e-15, maxit = 1000)),
    multinomial = multinom(formula, rows, w, Hess = TRUE, reltol = 1e-16, maxit = 1000, trace = FALSE),
    parametric = survreg(formula, rows, w, control = list(rel.tolerance = 1e-13))
  )
  found <- list(b = c(t(coef(fit)), fit$zeta), v = vcov(fit), loglik = c(logLik(fit)),
                entry = list(deviance = deviance(fit), aic = AIC(fit)))
  if (keys$model == "parametric") {
    # From the accelerated-time form: the slopes, the constant, and the power of time.
    to_hazards <- function(p) c(-p[c(2:(length(p) - 1), 1)], 1) / exp(p[length(p)])
    along <- slopes(to_hazards, p <- c(coef(fit), log(fit$scale)))
    return(list(b = to_hazards(p), v = along %*% vcov(fit) %*% t(along), loglik = found$loglik,
                entry = list(aic = AIC(fit))))
  }
  if (inherits(fit, "glm")) {
    found$sandwich <- vcovCL(fit, if (!is.null(keys$cluster)) lung$inst, type = "HC0", cadjust = FALSE)
    found$entry <- c(found$entry, df_residual = fit$df.residual, theta = fit$theta, theta_se = fit$SE.theta)
  }
  if (keys$model == "gamma") {
    found$entry <- c(found$entry, dispersion = summary(fit)$dispersion, null_deviance = fit$null.deviance)
  }
  c(found, list(predicted = unname(head(fitted(fit), 3))))
}

case <- function(model, left, right, ..., by = fit_by_package) {
  keys <- list(model = model, formula = paste(left, "~", right), ...)
  w <- if (is.null(keys$weights)) rep(1, nrow(lung)) else lung[[keys$weights]]
  fit <- by(keys, right, w)
  if (!is.null(c(keys$l1, keys$l2))) {
    return(list(keys = keys, parameters = fit$b))
  }
  robust <- isTRUE(keys$robust) || pseudo(keys$cluster, w)
  v <- if (robust) fit$sandwich else fit$v
  if (robust) fit$entry$theta_se <- NULL
  df <- cluster_df(lung, keys$cluster)
  found <- list(keys = keys, entry = c(fit$entry, list(loglik = fit$loglik)), predicted = fit$predicted,
                estimates = estimates(fit$b, v, min(df, if (model == "gamma") fit$entry$df_residual)))
  if (grepl("band", right)) {
    columns <- colnames(likelihood(keys, right)$x)
    tests <- list(wald = wald(fit$b, v, grep("band", rep(columns, 1 + (model == "multinomial"))), df))
    if (!pseudo(keys$cluster, w) && is.null(keys$firth)) {
      smaller <- by(keys, sub("band", "1", right), w)
      ratio <- if (model != "gamma") 2 * (fit$loglik - smaller$loglik) else
        (smaller$entry$deviance - fit$entry$deviance) / fit$entry$dispersion
      tests$likelihood_ratio <- chisq(ratio, tests$wald$df)
    }
    found$entry$term_tests <- list(band = tests)
  }
  if (!is.null(keys$times)) {
    x <- likelihood(keys, right)$x
    typical <- ifelse(apply(x, 2, function(column) all(column %in% 0:1)), 0, colMeans(x))
    along <- cbind(t(replicate(length(keys$times), typical)), spline(log(keys$times), keys$knots))
    middle <- drop(along %*% fit$b) + grepl("offset", right) * mean(lung$shift)
    reach <- qt(0.975, df) * sqrt(rowSums(along %*% v * along))
    limits <- list(survival = middle, lower = middle + reach, upper = middle - reach)
    found$entry$baseline <- lapply(limits, function(value) exp(-exp(value)))
    k <- seq_len(ncol(x))
    baseline <- drop(spline(log(keys$times), keys$knots) %*% fit$b[-k])
    found$predicted <- unname(exp(-exp(outer(likelihood(keys, right)$eta(fit$b)[1:3], baseline, "+"))))
  }
  Filter(length, found)
}

plain <- "I(age / 10 - 6) + sex + band"
shifted <- paste(plain, "+ offset(shift)")
survival <- "Surv(time, dead)"
late <- "Surv(entry, time, dead)"
knots <- c(20, 170, 350, 730)
times <- c(10, 200, 365, 900)
outcomes <- c(gamma = "time", negbin = "months", ordinal = "grade", multinomial = "grade", parametric = survival)
cases <- list(
  case("parametric", survival, plain, times = times),
  case("parametric", survival, shifted, knots = knots, times = times, by = fit_by_hand),
  case("parametric", late, plain, weights = "whole", by = fit_by_hand),
  case("parametric", late, plain, knots = knots, times = times, cluster = "inst", by = fit_by_hand),
  case("logistic", "dead", paste(plain, "+ rare"), firth = TRUE, by = fit_by_hand),
  case("logistic", "dead", paste(shifted, "+ rare"), firth = TRUE, weights = "whole", by = fit_by_hand),
  case("logistic", "dead", plain, firth = TRUE, cluster = "inst", by = fit_by_hand)
)
for (model in names(outcomes)) {
  # survreg's offset is one of time and multinom's is a matrix; sandwich covers the GLMs.
  right <- if (model %in% c("parametric", "multinomial")) plain else shifted
  robustly <- if (model %in% c("gamma", "negbin")) fit_by_package else fit_by_hand
  left <- outcomes[[model]]
  cases <- c(cases, list(
    case(model, left, right, weights = "whole"),
    case(model, left, plain, robust = TRUE, by = robustly),
    case(model, left, right, weights = "part", cluster = "inst", by = robustly),
    case(model, left, right, l2 = 30, by = fit_by_hand),
    case(model, left, plain, l1 = 9, l2 = 5, weights = "whole", by = fit_by_hand)
  ))
}
print_cases(cases)
