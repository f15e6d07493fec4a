"""Exact leave-one-out cross-validation of ridge regression."""
