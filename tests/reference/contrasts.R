# Rscript contrasts.R > contrasts.json
# The slope of age among women is a contrast, and a coefficient once women are the reference.
source("regression.R")
lung <- transform(subset(read.csv("../data/lung.csv"), !is.na(inst)), site = inst %% 3)

contrast_case <- function(model, left, fitter, errors = vcov, df = function(fit) Inf, ...) {
  formula <- paste(left, "~ age * factor(sex)")
  recoded <- fitter(formula, transform(lung, sex = -sex))
  table <- estimates(coef(recoded), errors(recoded), df(recoded))
  list(model = model, keys = list(formula = formula, ...),
       covariance = unname(errors(fitter(formula, lung))),
       women = table[names(coef(recoded)) == "age", ])
}
logistic <- function(formula, rows) {
  glm(as.formula(formula), binomial, rows, start = coef(glm(as.formula(formula), binomial, rows)),
      control = list(epsilon = 1e-14))
}
cox <- function(formula, rows) coxph(as.formula(paste(formula, "+ strata(site)")), rows, eps = 1e-11)
print_cases(list(
  contrast_case("linear", "wt.loss", lm, df = df.residual),
  contrast_case("logistic", "I(status == 2)", logistic, sandwich, robust = TRUE),
  contrast_case("cox", "Surv(time, status == 2)", cox)
))
