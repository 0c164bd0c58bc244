"""Grids of fits, on a Dask cluster."""
