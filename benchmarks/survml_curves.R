# survML's stackG with its five usual learners: curves at t = 1..99 for new subjects.
# usage: Rscript survml_curves.R TRAIN.csv NEW.csv OUT.csv
suppressMessages(library(survML))
args <- commandArgs(TRUE)
train <- read.csv(args[1])
new <- read.csv(args[2])
set.seed(1)
fit <- suppressWarnings(stackG(
  time = train$time, event = train$event, entry = train$entry, X = train[names(new)],
  newX = new, newtimes = 1:99, bin_size = 0.05, time_basis = "continuous",
  time_grid_approx = unique(quantile(train$time, 0:100 / 100, type = 1, names = FALSE)),
  SL_control = list(SL.library = c("SL.mean", "SL.glm", "SL.earth", "SL.gam", "SL.ranger"), V = 5)
))
write.csv(fit$S_T_preds, args[3], row.names = FALSE)
