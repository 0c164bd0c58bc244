# One chain of NIMBLE's Chinese restaurant sampler, with the arguments and the output of bayesm.R.
# It has NormalMixture's priors, but a scatter that is a multiple of the identity.
library(nimble)
arguments <- commandArgs(trailingOnly = TRUE)
y <- as.matrix(read.csv(arguments[1], header = FALSE))
n <- nrow(y)
d <- ncol(y)
code <- nimbleCode({
  alpha ~ dgamma(2, 1)
  kappa ~ dgamma(1, 10)
  v ~ dgamma(2, 2 / 0.3)
  scatter[1:d, 1:d] <- (d + 2) * v * identity[1:d, 1:d]
  z[1:n] ~ dCRP(alpha, size = n)
  for (k in 1:32) {
    sigma[k, 1:d, 1:d] ~ dinvwish(S = scatter[1:d, 1:d], df = d + 2)
    spread[k, 1:d, 1:d] <- sigma[k, 1:d, 1:d] / kappa
    mu[k, 1:d] ~ dmnorm(zero[1:d], cov = spread[k, 1:d, 1:d])
  }
  for (i in 1:n) y[i, 1:d] ~ dmnorm(mu[z[i], 1:d], cov = sigma[z[i], 1:d, 1:d])
})
constants <- list(n = n, d = d, identity = diag(d), zero = rep(0, d))
inits <- function() list(
  alpha = 2, kappa = 0.1, v = 0.3, z = sample(4, n, TRUE), mu = matrix(rnorm(32 * d), 32),
  sigma = aperm(array(diag(d), c(d, d, 32)))
)
set.seed(as.integer(arguments[3]))
model <- nimbleModel(code, constants, list(y = y), inits())
chain <- compileNimble(model, mcmc = buildMCMC(model, monitors = c("alpha", "kappa", "v", "z")))$mcmc
seconds <- system.time(
  chain$run(as.integer(arguments[4]), thin = as.integer(arguments[5]), progressBar = FALSE)
)[["elapsed"]]
out <- as.matrix(chain$mvSamples)
writeBin(as.double(t(cbind(seconds, out[, 1:2], d + 2, out[, -(1:2)]))), arguments[2])
