"""One package for each model family, each with its prior, NumPyro model and updates."""
