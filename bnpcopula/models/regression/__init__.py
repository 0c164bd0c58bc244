"""Copula regression, with a partition of each covariate for each response."""
