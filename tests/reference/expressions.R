# Random expressions, and what R makes of them on rows with missing values.
# Rscript expressions.R > expressions.json
set.seed(16)
n <- 16
gaps <- function(x) replace(x, sample(n, 4), NA)
rows <- data.frame(
  x = gaps(sample(c(-2.5, -1, 0, 0.15, 0.25, 0.35, 1, 1.5, 2, 2.675), n, TRUE)),
  k = gaps(sample(0:3, n, TRUE)),
  g = gaps(sample(c("a", "b", "c"), n, TRUE)),
  h = gaps(sample(c("b", "c", "d"), n, TRUE)),
  d = gaps(as.Date("1969-12-20") + sample(0:40, n, TRUE)),
  e = gaps(as.Date("1969-12-20") + sample(0:800, n, TRUE))
)
year <- function(x) as.numeric(format(x, "%Y"))

# N is a number, L a truth value, S a text and D a date. The first of each has none inside it.
grammar <- list(
  N = list(c("x", "k", "x", "k", "2", "0.5"), c(
    "(<N> + <N>)", "(<N> - <N> * <N>)", "-<N>", "(<N> / 4)", "abs(<N>)", "(<N> + <L>)",
    "ifelse(<L>, <N>, <N>)", "ifelse(<L>, NA, <N>)", "ifelse(no = <N>, test = <L>, yes = <N>)",
    "pmin(<N>, <N>)", "pmax(<N>, <N>, <N>)", "pmin(<N>, <N>, na.rm = TRUE)",
    "pmax(<N>, na.rm = T, <N>)", "round(<N>)", "round(<N>, 1)", "round(<N>, digits = 2)",
    "floor(<N>)", "ceiling(<N>)", "as.integer(<N>)", "plogis(<N>)", "as.numeric(<D> - <D>)",
    "year(<D>)", "cut(<N>, c(-1, 0, 1, 2), labels = FALSE)",
    "cut(<N>, c(-1, 0, 1, 2), labels = FALSE, right = FALSE, include.lowest = TRUE)"
  )),
  L = list(c("x > 0", "k == 1", "g == \"a\"", "is.na(x)"), c(
    "(<N> < <N>)", "(<N> >= <N>)", "(<N> != <N>)", "(<L> & <L>)", "(<L> | <L>)", "(!<L>)",
    "(<L> | <L> & !<L>)", "is.na(<N>)", "is.na(<S>)", "is.na(<D>)", "(<N> %in% c(0, 1, -1))",
    "(!k %in% 1:2)", "(g %in% c(\"a\", \"c\"))", "(g == h)", "(<S> != \"b\")", "(<D> <= <D>)",
    "(<D> > \"1970-01-01\")", "ifelse(<L>, <L>, FALSE)"
  )),
  S = list(c("g", "h"), c(
    "ifelse(<L>, <S>, <S>)", "ifelse(<L>, \"b\", \"z\")", "ifelse(<L>, NA, <S>)",
    "ifelse(is.na(g), \"none\", g)"
  )),
  D = list(c("d", "e"), c(
    "pmin(<D>, <D>, na.rm = TRUE)", "pmax(<D>, as.Date(\"1970-01-05\"))", "(<D> + k)", "(<D> - 30)"
  ))
)
made <- function(kind, depth) {
  text <- sample(grammar[[kind]][[1 + (depth > 0)]], 1)
  if (kind == "L" && depth == 0) text <- paste0("(", text, ")")
  while (length(hole <- regmatches(text, regexpr("<[NLSD]>", text)))) {
    text <- sub(hole, made(substr(hole, 2, 2), sample(depth, 1) - 1), text, fixed = TRUE)
  }
  text
}
texts <- c(
  replicate(300, made(sample(c("N", "N", "L", "L", "S", "D"), 1), 3)),
  "cut(x, c(-1, 0, 1.5))", "cut(x, c(-1, 0, 1.5), right = FALSE)", "x * k %in% 1:2",
  "cut(x, c(-1, 0, 2), include.lowest = TRUE)", "cut(k, c(-Inf, 1, Inf), c(\"low\", \"high\"))",
  "round(x * 100, -1)", "NA | TRUE | x > 0", "-2^2 + k"
)
value <- function(text) {
  found <- eval(parse(text = text), rows)
  if (is.factor(found) || is.character(found)) as.character(found) else as.numeric(found)
}
# With a test that is one value, R's ifelse gives one value. Such expressions are left out.
whole <- function(text) {
  part <- function(node) {
    if (!is.call(node)) return(TRUE)
    short <- identical(node[[1]], quote(ifelse)) && length(eval(node, rows)) < n
    !short && all(vapply(as.list(node)[-1], part, TRUE))
  }
  part(parse(text = text)[[1]]) && length(value(text)) == n
}
texts <- Filter(whole, unique(texts))
cat(jsonlite::toJSON(list(rows = rows, values = sapply(texts, value, simplify = FALSE)),
  dataframe = "columns", na = "null", digits = 12
), "\n")
