# Rscript imputation.R > imputation.json
# It needs mice and mitml.
suppressMessages({library(mice); library(survival)})
figures <- function(fits) {
  pooled <- pool(fits)
  s <- summary(pooled, conf.int = TRUE)
  list(estimate = s$estimate, se = s$std.error, lower = s$`2.5 %`, p = s$p.value, df = s$df,
       fmi = pooled$pooled$fmi)
}
lung <- subset(read.csv("../data/lung.csv"), !is.na(inst))

# Rubin's rules, on the estimates of given imputations.
given <- mice(lung[c("age", "sex", "meal.cal", "wt.loss", "pat.karno")], m = 6, seed = 1, print = FALSE)
fits <- with(given, lm(age ~ sex + meal.cal + wt.loss))
joint <- D1(fits, with(given, lm(age ~ sex)))$result
statistics <- c(3.1, 5.6, 2.2, 7.9, 4.4)
rules <- list(
  estimates = t(sapply(fits$analyses, coef)), covariances = lapply(fits$analyses, vcov),
  complete_df = df.residual(fits$analyses[[1]]), pooled = figures(fits),
  d1 = unname(joint[1, c("F.value", "df2", "P(>F)")]),
  statistics = statistics, d2 = unlist(mitml:::.D2(statistics, 2)[c("F", "v")], use.names = FALSE)
)

# The whole method, on values that go missing by a rule that the test repeats.
rows <- head(subset(read.csv("../data/flchain.csv"), futime > 0 & seq_along(age) %% 5 == 0), 1500)
place <- seq_len(nrow(rows))
rows <- with(rows, data.frame(
  site = place %% 3, futime, death, age,
  sex = factor(ifelse(place %% 7 < 2, NA, sex)),
  k = ifelse(death == 1 & place %% 2 == 0 | place %% 11 == 0, NA, log(kappa)),
  band = cut(ifelse(place %% 5 < 1 + (age > 65), NA, lambda), c(0, 1.3, 1.8, Inf), c("a", "b", "c"))
))
for (site in 0:2) rows$hazard[rows$site == site] <- nelsonaalen(rows[rows$site == site, ], futime, death)
predictors <- make.predictorMatrix(rows)
predictors[, c("site", "futime")] <- 0
methods <- replace(make.method(rows), "k", "norm")
filled <- mice(rows, m = 200, maxit = 10, method = methods, predictorMatrix = predictors, seed = 1, print = FALSE)
cox <- figures(with(filled, coxph(Surv(futime, death) ~ age + sex + k + band + strata(site))))
cat(jsonlite::toJSON(list(rules = rules, cox = cox), digits = NA, auto_unbox = TRUE), "\n")
