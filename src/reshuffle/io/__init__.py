"""Readers of CSV, Parquet and LIBSVM files and of data frames."""
