"""A Dirichlet process mixture of normals for each column."""
