"""The graph-cut example against SciPy's maximum flow and against every labelling."""

import itertools
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import reshuffle as rs

example = SimpleNamespace(**runpy.run_path(Path(__file__).parents[2] / "examples/graph_cuts.py"))


def test_maximum_flow_equals_minimum_cut():
    evidence = np.random.default_rng(0).integers(-150, 150, (3, 4), np.int32)
    graph = evidence, *example.build_edges(evidence)
    labellings = map(np.array, itertools.product([False, True], repeat=evidence.size))
    min_cut_value = min(example.compute_cut_value(labels, *graph) for labels in labellings)
    assert example.compute_maximum_flow(*graph) == min_cut_value


def test_relaxation_finds_minimum_cut():
    truth, evidence = example.generate_noisy_image(48, seed=1)
    graph = evidence, *example.build_edges(evidence)
    problem = example.build_relaxation(*graph)
    problem.check_gradient()
    result = rs.minimize(problem)
    labels = example.round_to_cut(result.x, *graph)
    assert result.converged
    assert example.compute_cut_value(labels, *graph) == example.compute_maximum_flow(*graph)
    assert np.mean(labels == truth) > 0.95 > np.mean((evidence > 0) == truth)
    # An inner edge shares each of its vertices with three other edges.
    assert rs.theory.constants(problem, minimiser=result.x).rho == pytest.approx(7 / problem.size)
