# gamlss's centile model on a growth table, for centiles.py.
#
# Rscript centiles_gamlss.R table.csv scores.csv seconds.csv
#
# The table has age, sex, y and fold. Each fold is scored by a fit to the others, a sex at a time.

suppressPackageStartupMessages(library(gamlss))

MAX_CYCLES <- 100  # the default of 20 can stop a fit before it has converged

files <- commandArgs(trailingOnly = TRUE)
children <- read.csv(files[1], colClasses = c(sex = "character"))
children$root_age <- sqrt(children$age)
scores <- data.frame(log_prob = rep(NA_real_, nrow(children)), z = NA_real_)
seconds <- 0

for (fold in unique(children$fold)) {
  for (sex in unique(children$sex)) {
    train <- children[children$sex == sex & children$fold != fold, c("root_age", "y")]
    held_out <- children$sex == sex & children$fold == fold
    time <- system.time(
      model <- gamlss(
        y ~ pb(root_age), sigma.formula = ~ pb(root_age), nu.formula = ~ pb(root_age),
        family = BCTo, data = train, n.cyc = MAX_CYCLES, trace = FALSE
      )
    )
    seconds <- seconds + time[["user.self"]] + time[["sys.self"]]

    p <- predictAll(model, newdata = children[held_out, "root_age", drop = FALSE], data = train)
    y <- children$y[held_out]
    scores$log_prob[held_out] <- dBCTo(y, p$mu, p$sigma, p$nu, p$tau, log = TRUE)
    scores$z[held_out] <- qnorm(pBCTo(y, p$mu, p$sigma, p$nu, p$tau))
  }
}

write.csv(scores, files[2], row.names = FALSE)
write.csv(data.frame(seconds = seconds), files[3], row.names = FALSE)
