# Writes the tables beside this file, which test_mgcv.py compares the fit with. Run `Rscript answers.R` in this folder.
# Both models are cubic P-splines on even knots over 0 to 1, with fixed penalties on the weights' second differences.
library(mgcv)

even_knots <- function(size) (-3:size) / (size - 3)
write_table <- function(table, name) write.csv(signif(table, 8), name, row.names = FALSE, quote = FALSE)

set.seed(1)
t <- round(runif(120), 3)

y <- round(sin(6 * t) + rnorm(120, sd = 0.3), 3)
basis <- splines::splineDesign(even_knots(12), t)
penalty <- crossprod(diff(diag(12), differences = 2))
fit <- gam(y ~ basis - 1, paraPen = list(basis = list(penalty, sp = 2)))
curve <- predict(fit, se.fit = TRUE)
write_table(data.frame(t, y, mean = curve$fit, standard_error = curve$se.fit, std = sqrt(fit$sig2)), "gaussian.csv")

y <- round(sin(6 * t) + rnorm(120, sd = 0.3 * exp(sin(4 * t))), 3)
t_again <- t # the spread has knots of its own, and mgcv finds knots by the covariate's name
fit <- gam(
  list(y ~ s(t, bs = "ps", k = 12), ~ s(t_again, bs = "ps", k = 7)),
  family = gaulss(b = 0),
  knots = list(t = even_knots(12), t_again = even_knots(7)),
  sp = c(10, 3),
  control = gam.control(scalePenalty = FALSE, epsilon = 1e-12)
)
write_table(data.frame(t, y, mean = fitted(fit)[, 1], std = 1 / fitted(fit)[, 2]), "gaulss.csv")
