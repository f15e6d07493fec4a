"""Linear models: their objective and solvers."""
