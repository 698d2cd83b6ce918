# Rscript validation.R > validation.json
suppressMessages({library(survival); library(pROC); library(glmnet); library(sandwich); library(metafor)})
d <- read.csv("../data/flchain.csv")
d <- d[d$sample.yr %in% 1997:2001 & d$futime > 0, ]
d$y <- as.numeric(d$death == 1 & d$futime <= 1826)
sites <- split(seq_len(nrow(d)), d$sample.yr)
tight <- glm.control(epsilon = 1e-13)

binary <- function(y, lp) {
  curve <- roc(y, lp, direction = "<", quiet = TRUE)
  level <- coef(summary(glm(y ~ offset(lp), binomial, control = tight)))
  slope <- coef(summary(glm(y ~ lp, binomial, control = tight)))
  list(n = length(y), brier = mean((y - plogis(lp))^2), auc = c(auc(curve), sqrt(var(curve))),
       intercept = unname(level[1, 1:2]), slope = unname(slope[2, 1:2]))
}
pairs <- function(fit) c(unname(fit$concordance), sqrt(fit$var))
left_out <- function(predict_rows) {
  lp <- numeric(nrow(d))
  for (own in sites) lp[own] <- predict_rows(d[-own, ], d[own, ])
  lp
}
with_sites <- function(lp) {
  by_site <- lapply(sites, function(own) binary(d$y[own], lp[own]))
  area <- sapply(by_site, `[[`, "auc")
  meta <- rma(qlogis(area[1, ]), sei = area[2, ] / (area[1, ] * (1 - area[1, ])), control = list(threshold = 1e-12))
  across <- with(predict(meta, transf = plogis), c(pred, ci.lb, ci.ub, pi.lb, pi.ub))
  list(pooled = binary(d$y, lp), by_site = by_site, across = across)
}

terms <- ~ age + sex + log(kappa) + log(lambda)
x <- function(rows) model.matrix(terms, rows)[, -1]
centred <- function(rows, beta) drop(sweep(x(rows), 2, colMeans(x(d))) %*% beta)
logistic <- left_out(function(others, own) {
  predict(glm(update(terms, y ~ .), binomial, others, control = tight), own)
})
lasso <- left_out(function(others, own) {
  predict(glmnet(x(others), others$y, "binomial", lambda = 30 / nrow(others), thresh = 1e-16), x(own))
})
d$cox <- left_out(function(others, own) {
  centred(own, coef(coxph(Surv(futime, death) ~ x(others) + strata(sample.yr), others)))
})
weibull <- function(others) survreg(update(terms, Surv(futime, death) ~ .), others)
d$weibull <- left_out(function(others, own) {
  fit <- weibull(others)
  centred(own, -coef(fit)[-1] / fit$scale)
})
d$risk <- left_out(function(others, own) {
  fit <- weibull(others)
  psurvreg(2000, predict(fit, own, type = "lp"), fit$scale)
})
groups <- cut(d$weibull, quantile(d$weibull, 0:3 / 3), include.lowest = TRUE)
curves <- survfit(Surv(ceiling(futime / 40) * 40, death) ~ groups, d)

given <- with(d, -9 + 0.1 * age + 0.4 * (sex == "M") + 0.3 * kappa)
d$household <- seq_len(nrow(d)) %/% 3 + 1e4 * d$sample.yr
clustered <- vcovCL(glm(d$y ~ given, binomial, control = tight), d$household, type = "HC0", cadjust = FALSE)
cgd <- read.csv("../data/cgd.csv")

cat(jsonlite::toJSON(list(
  logistic = with_sites(logistic), lasso = with_sites(lasso),
  cox = list(
    pooled = pairs(concordance(Surv(futime, death) ~ cox + strata(sample.yr), d, reverse = TRUE)),
    by_site = lapply(sites, function(own) pairs(concordance(Surv(futime, death) ~ cox, d[own, ], reverse = TRUE)))
  ),
  weibull = list(predicted = unname(c(tapply(d$risk, groups, mean))), observed = 1 - summary(curves, 2000)$surv),
  given = binary(d$y, given), clustered_slope_se = sqrt(clustered[2, 2]),
  start_stop = pairs(concordance(Surv(tstart, tstop, status) ~ age + strata(center, sex), cgd, cluster = id, reverse = TRUE))
), digits = NA, auto_unbox = TRUE))
