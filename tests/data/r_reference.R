# Makes r_reference.json: values from R's survival and glmnet on the gbsg cohort.
# usage, from the repository's root: Rscript tests/data/r_reference.R
suppressMessages({library(survival); library(glmnet); library(jsonlite)})
d <- read.csv("bayesstack/datasets/gbsg.csv")
row <- seq_len(nrow(d))
x <- model.matrix(~ age + meno + size + factor(grade) + nodes + pgr + er + hormon, d)[, -1]
months <- ceiling(d$rfstime / 90)
entry <- pmin(row %% 7 * 40, d$rfstime - 1)
w <- 1 + row %% 3
outcomes <- list(
  days = Surv(d$rfstime, d$status), tied = Surv(months, d$status), late = Surv(entry, d$rfstime, d$status)
)
tight <- coxph.control(eps = 1e-12, toler.chol = 1e-13, iter.max = 50)
risk <- d$nodes - d$pgr %/% 100
result <- lapply(outcomes, function(y) {
  km <- survfit(y ~ 1)
  cox <- lapply(c(breslow = "breslow", efron = "efron"), function(ties) {
    fit <- coxph(y ~ x, ties = ties, control = tight)
    weighted <- coxph(y ~ x, ties = ties, weights = w, control = tight)
    curve <- survfit(weighted, newdata = data.frame(x = I(x[1, , drop = FALSE])), se.fit = FALSE)
    list(coef = unname(coef(fit)), weighted = unname(coef(weighted)), time = curve$time, curve = c(curve$surv))
  })
  harrell <- concordance(y ~ risk, reverse = TRUE)
  list(
    time = km$time, survival = km$surv, ci_low = km$lower, ci_high = km$upper, cox = cox,
    harrell = harrell$concordance, harrell_se = sqrt(harrell$var),
    # The exact score test of a Cox model is the log-rank test, and it allows for entry.
    logrank = if (ncol(y) == 2) survdiff(y ~ d$grade)$chisq
      else coxph(y ~ factor(d$grade), ties = "exact", iter.max = 0)$score
  )
})
y <- outcomes$days
result$uno <- concordance(y ~ risk, reverse = TRUE, timewt = "n/G2", ymax = 2000)$concordance
penalties <- exp(seq(log(0.25), log(0.002), length.out = 25))
result$glmnet <- lapply(c(0, 0.5, 1), function(alpha) {
  fit <- cv.glmnet(x, y, family = "cox", alpha = alpha, lambda = penalties, foldid = row %% 5 + 1,
    cox.ties = "breslow", control = list(thresh = 1e-12))
  list(l1_ratio = alpha, penalties = penalties, coef = t(as.matrix(coef(fit$glmnet.fit))),
    deviance = fit$cvm, se = fit$cvsd, best = fit$lambda.min, one_se = fit$lambda.1se)
})
result$versions <- sapply(c("survival", "glmnet"), function(p) paste(p, packageVersion(p)))
write_json(result, "tests/data/r_reference.json", digits = 11, auto_unbox = TRUE, na = "null")
