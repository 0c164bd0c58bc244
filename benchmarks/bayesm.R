# One chain of bayesm's rDPGibbs: Rscript bayesm.R DATA OUT SEED SWEEPS KEEP
# Its uniform hyperpriors span the bulk of NormalMixture's.
arguments <- commandArgs(trailingOnly = TRUE)
y <- as.matrix(read.csv(arguments[1], header = FALSE))
set.seed(as.integer(arguments[3]))
prior <- list(
  lambda_hyper = list(alim = c(0.01, 0.3), nulim = log(c(3, 3.001)), vlim = c(0.02, 0.6)),
  Prioralpha = list(Istarmin = 1, Istarmax = ceiling(6 * log(1 + nrow(y) / 6)), power = 0.8)
)
run <- list(
  R = as.integer(arguments[4]), keep = as.integer(arguments[5]),
  nprint = 0, maxuniq = 400, SCALE = FALSE
)
seconds <- system.time(out <- bayesm::rDPGibbs(prior, list(y = y), run))[["elapsed"]]
columns <- cbind(seconds, out$alphadraw, out$adraw, out$nudraw, out$vdraw, out$nmix$zdraw)
writeBin(as.double(t(columns)), arguments[2])
