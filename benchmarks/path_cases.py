"""The cases of paths.py: a workload, a loss and a grid of penalties."""

from typing import NamedTuple

import numpy as np
import workloads
from cases import compute_losses
from path_problems import PathProblem

FOLD_COUNT = 5
MIN_L1_RATIO = 0.01  # an L2 path starts where an elastic net with this l1_ratio does


class PathCase(NamedTuple):
    workload: str
    loss: str = "squared"
    l1_ratio: float = 1.0
    alpha_count: int = 100
    intercept: bool = True
    min_ratio: float | None = None
    """The last penalty over the first; by default glmnet's, which depends on the shape of X."""
    validator: str | None = None
    """The function or class of reshuffle that cross-validates; None for a path."""
    fold_count: int = FOLD_COUNT
    """0 means leave-one-out."""

    def create_problem(self):
        X, y = workloads.load_workload(self.workload)
        if self.loss == "multinomial":
            responses = np.eye(int(y.max()) + 1)[y.astype(int)]
        else:
            responses = (y + 1) / 2 if self.loss == "logistic" else y
        # Only logistic cases omit the intercept.
        residuals = responses - (responses.mean(axis=0) if self.intercept else 0.5)
        max_alpha = np.abs(X.T @ residuals).max() / len(y) / max(self.l1_ratio, MIN_L1_RATIO)
        min_ratio = self.min_ratio or (1e-2 if X.shape[0] < X.shape[1] else 1e-4)
        alphas = max_alpha * np.geomspace(1, min_ratio, self.alpha_count)
        folds = np.empty(0)
        if self.validator and self.fold_count:
            folds = np.random.default_rng(0).permutation(len(y)) % self.fold_count
        return PathProblem(X, y, alphas, folds, self.loss, self.l1_ratio, self.intercept)


def compute_objectives(problem, solution):
    """Evaluate the objective at each penalty in NumPy, from any contender's solution."""
    X, y, output_count = problem.X, problem.y, problem.output_count
    objectives = []
    for index, alpha in enumerate(problem.alphas):
        point = solution[index * output_count : (index + 1) * output_count].toarray()
        w, b = point[:, :-1], point[:, -1]
        penalty = problem.l1_ratio * np.abs(w).sum() + (1 - problem.l1_ratio) * (w**2).sum() / 2
        objectives.append(compute_losses(problem.loss, X @ w.T + b, y).mean() + alpha * penalty)
    return np.array(objectives)


PATHS = {
    "lasso-nci60": PathCase("nci60"),
    "enet-nci60": PathCase("nci60", l1_ratio=0.5),
    "lasso-meats": PathCase("meats"),
    "lasso-ames": PathCase("ames"),
    "lasso-wide": PathCase("wide_numbers"),
    "enet-tall": PathCase("tall200k_counts", l1_ratio=0.5),
    "lasso-gloss_words": PathCase("gloss_words", alpha_count=30),
    "logistic-wide": PathCase("wide", "logistic"),
    "logistic-enet-speech": PathCase("speech", "logistic", 0.5),
    "logistic-tall": PathCase("tall50k", "logistic"),
    "logistic-a9a": PathCase("a9a", "logistic"),
    "logistic-glosses": PathCase("glosses", "logistic", alpha_count=30, intercept=False),
    "multinomial-tissues": PathCase("tissues", "multinomial"),
    "multinomial-hpc": PathCase("hpc", "multinomial"),
    "poisson-enet-tall": PathCase("tall50k_counts", "poisson", 0.5),
    "poisson-flights": PathCase("flight_sample", "poisson", alpha_count=30),
}
_RIDGE = {"l1_ratio": 0.0, "min_ratio": 1e-6}
_VALIDATIONS = {
    "LassoCV": {
        "nci60": PathCase("nci60"),
        "ames": PathCase("ames"),
        "tall": PathCase("tall200k_counts"),
    },
    "LogisticRegressionCV": {
        "cells": PathCase("cells", "logistic", alpha_count=30),
        "speech": PathCase("speech", "logistic", alpha_count=30),
        "l2-a9a": PathCase("a9a", "logistic", alpha_count=10, **_RIDGE),
    },
    "RidgeCV": {
        "nci60": PathCase("nci60", fold_count=0, **_RIDGE),
        "tall": PathCase("tall50k_counts", fold_count=0, **_RIDGE),
        "tall-3": PathCase("tall50k_counts", alpha_count=3, fold_count=0, **_RIDGE),
        "wide-3": PathCase("wide_numbers", alpha_count=3, fold_count=0, **_RIDGE),
        "folds-ames": PathCase("ames", alpha_count=20, **_RIDGE),
    },
    "cross_validate": {
        "lasso-ames": PathCase("ames"),
        "logistic-speech": PathCase("speech", "logistic"),
        "poisson-tall": PathCase("tall50k_counts", "poisson", alpha_count=30),
    },
}
GROUPS = {"paths": PATHS} | {
    validator: {
        f"{validator}-{name}": case._replace(validator=validator) for name, case in cases.items()
    }
    for validator, cases in _VALIDATIONS.items()
}
CASES = {name: case for group in GROUPS.values() for name, case in group.items()}
