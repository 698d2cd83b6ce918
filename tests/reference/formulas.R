# Rscript formulas.R > formulas.json
rows <- expand.grid(f = c("p", "q", "r"), g = c("u", "v"), a = c(1.5, 2), b = c(-1, 3))
rows$y <- seq_len(nrow(rows))
formulas <- c(
  "y ~ a * b", "y ~ f * g", "y ~ f:g + f", "y ~ a:f", "y ~ 0 + f + g", "y ~ f * a - 1",
  "y ~ (a + b + g)^2", "y ~ a * b * f - a:b:f", "y ~ (a + b):g", "y ~ b:a + log(a) + exp(b)",
  "y ~ I(-a^2 + b/2 * 3) + I(2^-a)", "y ~ I(a > 1.6 & !b < 0 | f == 'q')", "y ~ . - a",
  "y ~ f/a", "y ~ (f + g)/a + b", "y ~ f/g/a", "y ~ a + a:g"
)
matrices <- lapply(formulas, function(f) {
  x <- model.matrix(as.formula(f), rows)
  unname(x[, colnames(x) != "(Intercept)", drop = FALSE])
})
cat(jsonlite::toJSON(list(rows = rows, matrices = setNames(matrices, formulas)), digits = NA), "\n")
