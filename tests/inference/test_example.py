"""The worked example runs, and its models reproduce the observed total."""

import runpy
from pathlib import Path

import pytest


def test_insurance_example_reproduces_total_cost():
    variables = runpy.run_path(Path(__file__).parents[2] / "examples" / "insurance.py")
    observed, *predicted = variables["totals"].values()
    assert predicted == pytest.approx([observed] * 2, rel=0.03)
    for name in ("frequency", "severity", "premium"):
        assert not variables[f"{name}_summary"].reasons
