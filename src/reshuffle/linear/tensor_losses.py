"""The squared, logistic and multinomial losses of all rows at once, on PyTorch tensors.

Linear predictors z, duals u and curvatures have a column for each output; labels and the rows'
losses and gaps have one column. The formulas are those of `losses/` and `multinomial.py`.
"""

import math

import torch
from torch import Tensor
from torch.special import xlog1py, xlogy


class SquaredTensorLoss:
    def __init__(self, labels: Tensor) -> None:
        self.labels = labels

    def compute_values(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """Return the losses and their derivatives."""
        residuals = z - self.labels
        return residuals.square() / 2, residuals

    def compute_fenchel_gaps(self, u: Tensor, z: Tensor) -> Tensor:
        return (z - self.labels - u).square() / 2

    def compute_curvatures(self, u: Tensor) -> Tensor:
        """Return the diagonal of each row's Hessian, at the point whose derivatives are `u`."""
        return torch.ones_like(u)

    def compute_hessian_factors(self, u: Tensor) -> Tensor:
        """Return what `multiply_hessians` takes."""
        return self.compute_curvatures(u)

    def multiply_hessians(self, factors: Tensor, directions: Tensor) -> Tensor:
        return factors * directions

    def clip_duals(self, u: Tensor) -> Tensor:
        return u


def _compute_softplus(values: Tensor) -> Tensor:
    """PyTorch's `softplus` is exactly linear from 20, which is an error of 2e-9."""
    return torch.logaddexp(values, values.new_zeros(()))


class LogisticTensorLoss(SquaredTensorLoss):
    """Labels are -1 and +1."""

    def _compute_margins(self, z: Tensor) -> Tensor:
        """Return the log odds of each other class against the row's own."""
        return -self.labels * z

    def _extract_probabilities(self, u: Tensor) -> Tensor:
        """Return the probabilities that `u` gives the other classes."""
        return -self.labels * u

    def _create_duals(self, probabilities: Tensor) -> Tensor:
        return -self.labels * probabilities

    def _compute_losses(self, margins: Tensor) -> Tensor:
        return _compute_softplus(margins)

    def compute_values(self, z: Tensor) -> tuple[Tensor, Tensor]:
        margins = self._compute_margins(z)
        losses = self._compute_losses(margins)
        return losses, self._create_duals((margins - losses).exp())

    def compute_fenchel_gaps(self, u: Tensor, z: Tensor) -> Tensor:
        margins, p = self._compute_margins(z), self._extract_probabilities(u)
        other_sums = p.sum(dim=1, keepdim=True).clamp(max=1)
        terms = (xlogy(p, p) - p * margins).sum(dim=1, keepdim=True)
        return self._compute_losses(margins) + terms + xlog1py(1 - other_sums, -other_sums)

    def compute_curvatures(self, u: Tensor) -> Tensor:
        return (u.abs() * (1 - u.abs())).clamp(min=0)

    def clip_duals(self, u: Tensor) -> Tensor:
        p = self._extract_probabilities(u).clamp(min=0)
        return self._create_duals(p / p.sum(dim=1, keepdim=True).clamp(min=1))


class MultinomialTensorLoss(LogisticTensorLoss):
    """Labels are class indices."""

    def __init__(self, labels: Tensor) -> None:
        super().__init__(labels.long())

    def _compute_margins(self, z: Tensor) -> Tensor:
        return z - z.gather(1, self.labels)

    def _extract_probabilities(self, u: Tensor) -> Tensor:
        return u.scatter(1, self.labels, 0.0)

    def _create_duals(self, probabilities: Tensor) -> Tensor:
        others = self._extract_probabilities(probabilities)
        return others.scatter_(1, self.labels, -others.sum(dim=1, keepdim=True))

    def _compute_losses(self, margins: Tensor) -> Tensor:
        other_margins = margins.scatter(1, self.labels, -math.inf)
        return _compute_softplus(other_margins.logsumexp(dim=1, keepdim=True))

    def compute_hessian_factors(self, u: Tensor) -> Tensor:
        """Return the class probabilities."""
        return u.scatter(1, self.labels, 1 + u.gather(1, self.labels)).clamp(min=0)

    def multiply_hessians(self, factors: Tensor, directions: Tensor) -> Tensor:
        # Relative to the row's own class, a probability near 1 causes no cancellation.
        products = factors * self._compute_margins(directions)
        return products.addcmul_(factors, products.sum(dim=1, keepdim=True), value=-1)
