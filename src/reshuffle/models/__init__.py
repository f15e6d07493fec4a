"""Fitted models as plain records, and their file format."""
