# Makes r_validation.json: Cox standard errors from R's survival, and scores from riskRegression.
# usage, from the repository's root: Rscript tests/data/r_validation.R
suppressMessages({library(survival); library(riskRegression); library(prodlim); library(jsonlite)})
d <- read.csv("bayesstack/datasets/gbsg.csv")
row <- seq_len(nrow(d))
d$months <- ceiling(d$rfstime / 90)
d$entry <- pmin(row %% 5, d$months - 1)
d$w <- 0.5 + row %% 4
d$family <- row %% 100
tight <- coxph.control(eps = 1e-12, toler.chol = 1e-13, iter.max = 50)
model <- Surv(entry, months, status) ~ age + nodes + hormon + factor(grade)
errors <- function(fit) list(
  se = sqrt(diag(vcov(fit))), model = sqrt(diag(if (is.null(fit$naive.var)) fit$var else fit$naive.var)),
  limits = summary(fit)$conf.int[, c(1, 3, 4)], p = coef(summary(fit))[, "Pr(>|z|)"]
)
result <- list(cox = lapply(c(breslow = "breslow", efron = "efron"), function(ties) list(
  plain = errors(coxph(model, d, ties = ties, control = tight)),
  weights = errors(coxph(model, d, ties = ties, control = tight, weights = w, id = row, robust = TRUE)),
  clusters = errors(coxph(model, d, ties = ties, control = tight, cluster = family)),
  both = errors(coxph(model, d, ties = ties, control = tight, weights = w, cluster = family))
)))

# Made-up risks, so that the scores do not rest on a fit.
risk <- plogis(log(d$nodes) / 2 - d$hormon / 3 - 1.2)
found <- Score(list(own = risk), Hist(rfstime, status) ~ 1, d, times = 1000, summary = "ipa")
brier <- found$Brier$score[model == "own"]
result$scores <- list(
  auc = found$AUC$score$AUC, brier = brier$Brier, scaled_brier = brier$IPA,
  observed_over_expected = (1 - summary(survfit(Surv(rfstime, status) ~ 1, d), 1000)$surv) / mean(risk)
)
censoring <- ipcw(Surv(rfstime, status) ~ 1, d[order(d$rfstime, -d$status), ], "marginal", times = 1000,
  subject.times = sort(d$rfstime), what = c("IPCW.times", "IPCW.subject.times"), keep = NULL)
s <- d[order(d$rfstime, -d$status), ]
s$index <- log(-log(1 - risk[order(d$rfstime, -d$status)]))
s$known <- ifelse(s$rfstime > 1000, 1 / censoring$IPCW.times, s$status / censoring$IPCW.subject.times)
result$scores$slope <- unname(coef(glm(status * (rfstime <= 1000) ~ index, quasibinomial("cloglog"), s,
  weights = known, control = list(epsilon = 1e-14)))[2])
result$versions <- sapply(c("survival", "riskRegression"), function(p) paste(p, packageVersion(p)))
write_json(result, "tests/data/r_validation.json", digits = 12, auto_unbox = TRUE)
