"""The held-out losses of a cross-validation, and the rules that select a penalty from them."""

import dataclasses
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from reshuffle.runtime.arrays import Floats
from reshuffle.runtime.validation import check_choice

CV_RULES = "min", "1se"


def check_rule(rule: str, fold_count: int) -> None:
    check_choice("rule", rule, CV_RULES)
    if rule == "1se" and fold_count == 1:
        raise ValueError("The rule '1se' needs a standard error, so at least 2 folds, not 1.")


@dataclass(frozen=True, eq=False)
class ValidationCurve:
    """The part of a `CrossValidation` that a model file stores."""

    alphas: Floats = field(repr=False)
    losses: Floats = field(repr=False)
    rule: str
    minimum_index: int | None = field(default=None, repr=False, kw_only=True)
    """Which of several equal minima is selected; by default, the strongest penalty."""

    @property
    def mean_losses(self) -> Floats:
        return self.losses.mean(axis=1)

    @property
    def standard_errors(self) -> Floats:
        fold_count = self.losses.shape[1]
        if fold_count == 1:
            return np.full(len(self.losses), np.nan)
        return self.losses.std(axis=1, ddof=1) / np.sqrt(fold_count)

    @property
    def alpha_min(self) -> float:
        return float(self.alphas[self._find_minimum()])

    @property
    def alpha_1se(self) -> float:
        index, mean_losses = self._find_minimum(), self.mean_losses
        threshold = mean_losses[index] + self.standard_errors[index]
        is_close = mean_losses <= threshold
        return float(self.alphas[is_close.argmax()]) if is_close.any() else np.nan

    @property
    def alpha(self) -> float:
        return self.alpha_min if self.rule == "min" else self.alpha_1se

    def _find_minimum(self) -> int:
        if self.minimum_index is not None:
            return self.minimum_index
        return int(np.nanargmin(self.mean_losses))

    def scale_alphas(self, factor: float) -> Self:
        """Return a copy with every penalty multiplied by `factor`."""
        return dataclasses.replace(self, alphas=self.alphas * factor)
