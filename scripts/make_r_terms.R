# Writes tests/formulas/r_terms.tsv: random right-hand sides, and what R makes of them.
#
#   Rscript scripts/make_r_terms.R > tests/formulas/r_terms.tsv
#
# x and z are numbers, f and h are factors of two levels, and on is a boolean. A row holds the
# text, its terms, and the columns of its model matrix.
set.seed(1)
count <- as.integer(c(commandArgs(TRUE), 400)[1])
data <- expand.grid(x = 1:2, z = 1:2, f = c("a", "b"), h = c("a", "b"), on = c(FALSE, TRUE))

random_side <- function(size) {
  if (size == 1) return(sample(c(names(data), "0", "1"), 1, prob = c(3, 3, 3, 3, 3, 1, 1)))
  left <- sample(size - 1, 1)
  operator <- sample(c(" + ", " - ", ":", "*", "/"), 1, prob = c(5, 3, 2, 2, 1))
  text <- paste0(random_side(left), operator, random_side(size - left))
  sprintf(sample(c("%s", "(%s)", "(%s)^2", "(%s)^3", "(-%s)"), 1, prob = c(20, 20, 2, 1, 1)), text)
}

for (text in unique(replicate(count, random_side(sample(2:7, 1))))) {
  found <- terms(as.formula(paste("~", text)))
  labels <- c(if (attr(found, "intercept")) "1", attr(found, "term.labels"))
  columns <- sub("(Intercept)", "1", colnames(model.matrix(found, data)), fixed = TRUE)
  cat(text, "\t", paste(labels, collapse = " "), "\t", paste(columns, collapse = " "), "\n", sep = "")
}
