"""Regularisation paths and cross-validation."""
