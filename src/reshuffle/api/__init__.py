"""Whole jobs on files: fitting, predicting and recommending."""
