# Makes r_designs.json: values from R's survival and riskRegression under competing causes, late
# entry, clusters and (start, stop] rows.
# usage, from the repository's root: Rscript tests/data/r_designs.R
suppressMessages({library(survival); library(riskRegression); library(prodlim); library(jsonlite)})
d <- read.csv("bayesstack/datasets/mgus2.csv")
row <- seq_len(nrow(d))
d$status <- ifelse(d$pstat == 1, 1, 2 * d$death)
d$state <- factor(d$status, 0:2)
d$time <- d$ptime  # whole months, so there are many ties
d$entry <- pmin(row %% 7 * 6, d$time - 1)
d$male <- as.numeric(d$sex == "M")
d$family <- row %% 200
d$w <- 1 + row %% 3
times <- c(24, 60, 120, 240)
result <- list(times = times)

curves <- function(fit) {
  at <- summary(fit, times = times)
  list(state = at$pstate, se = at$std.err, low = at$lower, high = at$upper)
}
result$tied <- curves(survfit(Surv(time, state) ~ 1, d))
result$late <- curves(survfit(Surv(entry, time, state) ~ 1, d, id = row))
result$clustered <- curves(
  survfit(Surv(entry, time, state) ~ 1, d, id = row, cluster = family, weights = w)
)

tight <- coxph.control(eps = 1e-12, toler.chol = 1e-13, iter.max = 50)
result$logrank <- sapply(1:2, function(k) survdiff(Surv(time, status == k) ~ sex, d)$chisq)
result$robust_logrank <- c(coxph(
  Surv(entry, time, status == 2) ~ factor(age %/% 15 %% 3), d,
  cluster = family, weights = w, ties = "breslow", iter.max = 0
)$rscore)

result$csc <- lapply(1:2, function(k) {
  fit <- CSC(Hist(time, status) ~ age + male, d, ties = "breslow")
  predict(fit, d[1:5, ], times, cause = k, product.limit = FALSE)$absRisk
})

# Survival's own incidence treats each time's hazards as a matrix exponential, as we do.
multi <- coxph(Surv(time, state) ~ age + male, d, id = row, ties = "breslow", control = tight)
states <- summary(survfit(multi, newdata = d[1:5, ]), times = times)$pstate
result$multi_state <- lapply(1:2, function(k) t(states[, , k + 1]))

# Made-up risks, so that the scores do not rest on a fit.
result$scores <- lapply(1:2, function(k) {
  score <- if (k == 1) ifelse(is.na(d$mspike), 1, d$mspike) - 3.5 else (d$age - 75) / 12
  risk <- plogis(outer(score, log(times / 100), "+"))
  # With cause = 2, Score's standard error of the AUC is several times the bootstrap's. So recode.
  if (k == 2) d$status <- c(0, 2, 1)[d$status + 1]
  found <- Score(list(own = risk), Hist(time, status) ~ 1, d, times = times, cause = 1,
    null.model = FALSE, cens.model = "km", conservative = FALSE)
  list(auc = found$AUC$score$AUC, auc_se = found$AUC$score$se,
    brier = found$Brier$score$Brier, brier_se = found$Brier$score$se)
})

# Stanford's heart transplants: a patient's row ends, and another starts, at the transplant.
h <- transform(heart, transplant = as.numeric(transplant == 1))
result$heart <- list(rows = h, cox = lapply(c(breslow = "breslow", efron = "efron"), function(ties) {
  unname(coef(coxph(Surv(start, stop, event) ~ age + year + surgery + transplant, h,
    ties = ties, control = tight)))
}))
harrell <- concordance(Surv(start, stop, event) ~ I(age + 5 * transplant), h, cluster = id, reverse = TRUE)
result$heart$harrell <- c(harrell$concordance, sqrt(harrell$var))
result$versions <- sapply(c("survival", "riskRegression"), function(p) paste(p, packageVersion(p)))
write_json(result, "tests/data/r_designs.json", digits = 12, auto_unbox = TRUE, dataframe = "columns")
