"""Model-independent MCMC infrastructure: generic updates, the runner and checkpoints."""
