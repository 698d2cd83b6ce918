# Rscript effects.R > effects.json
# Each case holds a plan's keys, and what R gives on the pooled rows.
library(MASS)
library(nnet)
library(sandwich)
library(survival)

lung <- subset(read.csv("../data/lung.csv"), complete.cases(inst, ph.ecog, ph.karno))
lung <- transform(lung, dead = status - 1, whole = age %% 3 + 1, part = (time %% 7 + 1) / 5,
                  arm = c("a", "b", "c")[time %% 3 + 1], female = sex - 1, old = age > 62,
                  band = c("p", "q", "r")[age %% 3 + 1], grade = pmin(ph.ecog, 2),
                  thin = ifelse(wt.loss > 7, "yes", "no"))
# Site 3 has no event, and site 4 has nothing else.
lung <- transform(lung, count = dead * (time %/% 60), site = ifelse(
  !dead & age %% 8 == 0, 3, ifelse(dead & age %% 16 == 0, 4, inst %% 3)))
lung$person <- lung$site * 1000 + lung$age
tight <- glm.control(epsilon = 1e-14, maxit = 200)
families <- list(linear = gaussian(), logistic = binomial(), poisson = poisson(), gamma = Gamma("log"))

fit_of <- function(keys, added = "") {
  sites <- if (keys$model == "cox") "+ strata(site)" else if (!is.null(keys$intercepts)) "+ factor(site)"
  f <- as.formula(paste(gsub("C\\(", "factor(", keys$formula), added, sites))
  rows <- transform(lung, w = if (is.null(keys$weights)) 1 else lung[[keys$weights]])
  suppressWarnings(switch(keys$model,
    negbin = glm.nb(f, rows, weights = w, control = tight),
    cox = if (is.null(keys$cluster)) coxph(f, rows, eps = 1e-11) else coxph(f, rows, cluster = person, eps = 1e-11),
    ordinal = polr(f, rows, Hess = TRUE, control = list(reltol = 1e-15)),
    multinomial = multinom(f, rows, reltol = 1e-15, maxit = 1000, trace = FALSE),
    glm(f, families[[keys$model]], rows, weights = w, control = tight)))
}

covariance_of <- function(keys, fit) {
  if (keys$model == "cox") return(vcov(fit))
  if (!is.null(keys$cluster))
    return(vcovCL(fit, lung[rownames(model.frame(fit)), "person"], type = "HC0", cadjust = FALSE))
  if (isTRUE(keys$robust) || identical(keys$weights, "part")) sandwich(fit) else vcov(fit)
}

estimate <- function(value, slope, covariance)
  list(estimate = value, se = sqrt(drop(slope %*% covariance %*% slope)))

effects_of <- function(keys, fit, covariance) {
  arms <- lapply(sort(unique(lung[[keys$exposure]])), function(level) {
    frame <- model.frame(terms(fit), replace(lung, keys$exposure, level), xlev = fit$xlevels)
    x <- model.matrix(terms(fit), frame)
    eta <- drop(x %*% coef(fit)) + if (is.null(model.offset(frame))) 0 else model.offset(frame)
    w <- fit$prior.weights / sum(fit$prior.weights)
    list(mean = sum(w * fit$family$linkinv(eta)), slope = colSums(w * fit$family$mu.eta(eta) * x))
  })
  first <- arms[[1]]
  lapply(arms[-1], function(arm) list(
    mean = arm$mean, reference_mean = first$mean,
    difference = estimate(arm$mean - first$mean, arm$slope - first$slope, covariance),
    log_ratio = estimate(log(arm$mean / first$mean), arm$slope / arm$mean - first$slope / first$mean, covariance)))
}

standardised <- function(model, formula, exposure, ...) {
  keys <- list(model = model, formula = formula, exposure = exposure, ...)
  fit <- fit_of(keys)
  covariance <- covariance_of(keys, fit)
  own <- !grepl("site|Intercept", names(coef(fit)))
  found <- list(keys = keys, effects = effects_of(keys, fit, covariance), df_residual = fit$df.residual,
                estimates = I(unname(coef(fit)[own])), errors = I(unname(sqrt(diag(covariance))[own])))
  if (is.null(keys$weights)) found <- c(found, aic = AIC(fit), deviance = deviance(fit))
  if (model != "negbin" && !grepl("^y ~ 0|~ 0", formula)) found$null_deviance <- fit$null.deviance
  found
}

# The usual coding, in which each level's effect is the first's plus an interaction.
by_subgroup <- function(model, formula, exposure, column, ...) {
  keys <- list(model = model, formula = formula, exposure = exposure, subgroups = I(column), ...)
  levels <- if (is.character(lung[[column]])) column else sprintf("factor(%s)", column)
  fit <- fit_of(keys, sprintf("+ %s * %s", exposure, levels))
  covariance <- covariance_of(keys, fit)
  beta <- if (model == "multinomial") c(t(coef(fit))) else c(coef(fit), fit$zeta)
  if (model != "multinomial") beta <- beta[rownames(covariance)]
  names <- rownames(covariance)
  own <- grepl(sprintf("(^|:)%s", exposure), names)
  crossed <- own & grepl(column, names)
  effects <- lapply(names[own & !crossed], function(term) {
    others <- names[crossed & startsWith(names, paste0(term, ":"))]
    lapply(c("", others), function(other) {
      along <- names %in% c(term, other)
      estimate(sum(beta[along]), along, covariance)
    })
  })
  chisq <- drop(beta[crossed] %*% solve(covariance[crossed, crossed], beta[crossed]))
  list(keys = keys, effects = effects, chisq = chisq, df = sum(crossed))
}

site <- "site"
cases <- list(effects = list(
  logistic = standardised("logistic", "dead ~ female + age", "female"),
  crossed = standardised("logistic", "dead ~ arm * age + sex", "arm"),
  `values 1 and 2` = standardised("linear", "time ~ sex + sex:age + band", "sex"),
  `no intercept` = standardised("linear", "time ~ 0 + arm + age", "arm", weights = "whole"),
  offset = standardised("poisson", "count ~ arm + age + offset(log(time))", "arm", robust = TRUE),
  weighted = standardised("logistic", "dead ~ female * band", "female", weights = "part"),
  clustered = standardised("gamma", "time ~ female + age", "female", cluster = "person"),
  negbin = standardised("negbin", "count ~ arm + age", "arm"),
  `logistic by site` = standardised("logistic", "dead ~ female + age", "female", intercepts = site),
  `linear by site` = standardised("linear", "time ~ arm * age", "arm", intercepts = site, weights = "whole"),
  `poisson by site` = standardised("poisson", "count ~ arm + offset(log(time))", "arm", intercepts = site),
  `gamma by site` = standardised("gamma", "time ~ female + age", "female", intercepts = site),
  `negbin by site` = standardised("negbin", "count ~ female + age", "female", intercepts = site),
  `robust by site` = standardised("gamma", "time ~ female * age", "female", intercepts = site, weights = "part"),
  `clustered by site` = standardised("logistic", "dead ~ arm + age", "arm", intercepts = site, cluster = "person")
), subgroups = list(
  logistic = by_subgroup("logistic", "dead ~ female + age", "female", "band"),
  cox = by_subgroup("cox", "Surv(time, dead) ~ female + age", "female", "thin"),
  `three arms` = by_subgroup("linear", "time ~ arm + age", "arm", "sex"),
  adjusted = by_subgroup("poisson", "count ~ female + band", "female", "band", robust = TRUE),
  slope = by_subgroup("gamma", "time ~ age", "age", "band"),
  clustered = by_subgroup("cox", "Surv(time, dead) ~ female", "female", "band", cluster = "person"),
  negbin = by_subgroup("negbin", "count ~ female", "female", "band", weights = "whole"),
  ordinal = by_subgroup("ordinal", "C(grade) ~ female", "female", "band"),
  multinomial = by_subgroup("multinomial", "arm ~ female", "female", "band"),
  `by site` = by_subgroup("logistic", "dead ~ female + age", "female", "thin", intercepts = site)
))
cat(jsonlite::toJSON(cases, auto_unbox = TRUE, digits = 10))
