"""Compilation, threads, resource limits, scalar validation and atomic writes."""
