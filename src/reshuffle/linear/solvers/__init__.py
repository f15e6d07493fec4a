"""Solvers for linear problems, one algorithm in each module."""
