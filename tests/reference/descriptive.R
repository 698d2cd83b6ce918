# Rscript descriptive.R > descriptive.json
library(survival)
lung <- subset(read.csv("../data/lung.csv"), !is.na(inst))
cgd <- read.csv("../data/cgd.csv")
flchain <- read.csv("../data/flchain.csv")

on_grid <- function(data, start, stop, event, right, step, end) {
  data$to <- pmin(pmax(ceiling(data[[stop]] / step), 1) * step, end)
  data$dead <- event & data[[stop]] <= end
  data$from <- if (is.null(start)) 0 else ceiling(data[[start]] / step) * step
  data <- subset(data, from < to)
  left <- if (is.null(start)) "Surv(to, dead) ~" else "Surv(from, to, dead) ~"
  formula <- as.formula(paste(left, right))
  fit <- survfit(formula, data)
  count <- max(1, length(fit$strata))
  curves <- lapply(seq_len(count), function(i) {
    one <- if (count > 1) fit[i] else fit
    s <- summary(one, times = seq(step, end, step), extend = TRUE)
    list(
      at_risk = if (is.null(start)) s$n.risk else NA, events = s$n.event, survival = s$surv,
      se = s$std.err, lower = s$lower, upper = s$upper,
      median = unname(s$table[c("median", "0.95LCL", "0.95UCL")])
    )
  })
  # survdiff takes no late entry; the exact score test of a Cox model is the same test.
  chisq <- if (count == 1) NA else if (is.null(start)) survdiff(formula, data)$chisq else
    coxph(formula, data, ties = "exact", iter.max = 0)$score
  list(right = right, step = step, end = end, curves = curves, chisq = chisq)
}
long <- subset(cgd, tstop - tstart > 10)
lung$old <- lung$age > 65
lung_fit <- function(...) on_grid(lung, NULL, "time", lung$status == 2, ...)
km <- list(
  all = lung_fit("1", 30, 1080), sex = lung_fit("sex", 30, 900),
  crossed = lung_fit("sex + old", 60, 720), stratified = lung_fit("sex + strata(old)", 60, 720),
  ecog = lung_fit("ph.ecog", 45, 1035),
  late = on_grid(long, "tstart", "tstop", long$status == 1, "treat", 10, 400)
)

numbers <- function(x) list(
  n = sum(!is.na(x)), missing = sum(is.na(x)), mean = mean(x, na.rm = TRUE),
  sd = sd(x, na.rm = TRUE), median = median(x, na.rm = TRUE),
  q1 = unname(quantile(x, 0.25, na.rm = TRUE)), q3 = unname(quantile(x, 0.75, na.rm = TRUE))
)
number_smd <- function(a, b) abs(a$mean - b$mean) / sqrt((a$sd^2 + b$sd^2) / 2)
level_smd <- function(a, b) {
  a <- (a / sum(a))[-1]
  b <- (b / sum(b))[-1]
  spread <- (diag(a + b, length(a)) - a %o% a - b %o% b) / 2
  sqrt(drop((a - b) %*% solve(spread, a - b)))
}
describe <- function(x, by) {
  one <- if (is.factor(x)) function(x) c(table(x)) else numbers
  groups <- lapply(split(x, by), one)
  smd <- if (is.factor(x)) level_smd else number_smd
  pairs <- combn(length(groups), 2, function(i) smd(groups[[i[1]]], groups[[i[2]]]))
  list(groups = lapply(c(list(all = one(x)), groups), as.list), smd = mean(pairs))
}
table1 <- list(
  lung = with(lung, lapply(list(
    age = age, wt.loss = wt.loss, `log(meal.cal)` = log(meal.cal), status = factor(status),
    ph.ecog = factor(ph.ecog), `I(pat.karno < 70)` = factor(pat.karno < 70)
  ), describe, sex)),
  flchain = with(flchain, lapply(list(
    kappa = kappa, creatinine = creatinine, sex = factor(sex)
  ), describe, sample.yr))
)
unrounded <- summary(survfit(Surv(futime, death) ~ 1, flchain), times = seq(450, 4500, 450))$surv
found <- list(km = km, table1 = table1, flchain_survival = unrounded)
cat(jsonlite::toJSON(found, auto_unbox = TRUE, digits = 12, na = "null"), "\n")
