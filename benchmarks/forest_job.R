# randomForestSRC's importance with intervals for gbsg, with the package's defaults.
# usage: Rscript forest_job.R gbsg.csv
suppressMessages(library(randomForestSRC))
cohort <- read.csv(commandArgs(TRUE)[1])
cohort$pid <- NULL
cohort$grade <- factor(cohort$grade)
set.seed(1)
forest <- rfsrc(Surv(rfstime, status) ~ ., cohort, importance = "permute")
print(subsample(forest, verbose = FALSE))
