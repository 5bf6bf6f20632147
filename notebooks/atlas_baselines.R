# Rscript atlas_baselines.R METHOD FOLDER
# Fits a normal model with a smooth mean and spread to FOLDER/train.csv, and predicts FOLDER/test.csv.
# The columns are y, the covariates c0, c1, ..., and perhaps a position x.
arguments <- commandArgs(trailingOnly = TRUE)
train <- read.csv(file.path(arguments[2], "train.csv"), stringsAsFactors = TRUE)
test <- read.csv(file.path(arguments[2], "test.csv"), stringsAsFactors = TRUE)

covariates <- grep("^c", names(train), value = TRUE)
distinct <- sapply(train[covariates], function(column) if (is.numeric(column)) length(unique(column)) else 0)
smooth <- covariates[distinct > 4]
plain <- setdiff(covariates, smooth)
spatial <- "x" %in% names(train)
knots <- if (spatial) min(30, length(unique(train$x)) - 1)

if (arguments[1] != "gamlss") {
  suppressMessages(library(mgcv))
  mean_terms <- c(sprintf("s(%s, bs = 'cr', k = 5)", smooth), plain)
  spread_terms <- c(sprintf("s(%s, bs = 'cr', k = 3)", smooth), plain)
  if (spatial) {
    along <- sprintf("s(x, bs = 'cr', k = %d)", knots)
    mean_terms <- c(mean_terms, along, sprintf("ti(x, %s, k = c(%d, 3))", smooth, min(12, knots)))
    spread_terms <- c(spread_terms, sprintf("s(x, bs = 'cr', k = %d)", min(20, knots)))
  }
  if (arguments[1] == "mgcv, linear") {
    # mgcv chooses smoothness as if a scan's rows were independent people. Straight covariate effects can't overfit so.
    mean_terms <- c(plain, along, sprintf("s(x, by = %s, k = 4)", smooth))
    spread_terms <- c(covariates, tail(spread_terms, 1))
  }
  model <- gam(list(reformulate(mean_terms, "y"), reformulate(spread_terms)),
               family = gaulss(), data = train, optimizer = "efs")
  fit <- predict(model, test, type = "response")
  result <- data.frame(mean = fit[, 1], std = 1 / fit[, 2])
} else {
  suppressMessages(library(gamlss))
  smooth <- covariates[distinct > 20]
  plain <- setdiff(covariates, smooth)
  terms <- c(sprintf("pb(%s)", smooth), plain)
  if (spatial) {
    # pb() chooses its smoothness as if a scan's rows were independent, and takes minutes to. Fixed splines do neither.
    for (name in c(smooth, "x")) {
      basis <- splines::ns(train[[name]], df = if (name == "x") min(20, knots) else 3)
      columns <- paste0(name, "_", seq_len(ncol(basis)))
      train[columns] <- as.data.frame(predict(basis, train[[name]])[, ])
      test[columns] <- as.data.frame(predict(basis, test[[name]])[, ])
    }
    terms <- c(grep("_", names(train), value = TRUE), plain)
  }
  model <- gamlss(reformulate(terms, "y"), sigma.formula = reformulate(terms), family = NO, data = train,
                  trace = FALSE, c.crit = 1e-5 * nrow(train))
  fit <- predictAll(model, newdata = test, data = train)
  result <- data.frame(mean = fit$mu, std = fit$sigma)
}
write.csv(result, file.path(arguments[2], "fit.csv"), row.names = FALSE)
