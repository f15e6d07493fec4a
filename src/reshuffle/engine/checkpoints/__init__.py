"""Checkpoints, from which a run resumes after its process has ended."""
