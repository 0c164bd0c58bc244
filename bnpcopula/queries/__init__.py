"""Queries of posterior draws. Each query is implemented once, for every model."""
