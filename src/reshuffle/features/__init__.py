"""Encoding of a table's columns as a model's features."""
