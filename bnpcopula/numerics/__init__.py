"""Special functions, linear algebra, random numbers, row chunks and compilation."""
