"""Losses of linear models: one module for each, and an entry in `registry.LOSSES`."""

from reshuffle.linear.losses.base import (
    Loss,
    clip_dual,
    compute_curvature,
    compute_derivative,
    compute_dual_step,
    compute_fenchel_gap,
    compute_value,
    get_dual_bounds,
)
from reshuffle.linear.losses.clipped import Clipped, has_flat_pieces
from reshuffle.linear.losses.domains import TargetDomain
from reshuffle.linear.losses.hinge import Hinge
from reshuffle.linear.losses.huber import Huber
from reshuffle.linear.losses.links import IDENTITY, LOG, LOGIT, Link
from reshuffle.linear.losses.logistic import Logistic
from reshuffle.linear.losses.multinomial import Multinomial
from reshuffle.linear.losses.negative_binomial import NegativeBinomial
from reshuffle.linear.losses.poisson import Poisson
from reshuffle.linear.losses.registry import LOSSES, complete_parameters, create_loss
from reshuffle.linear.losses.squared import Squared
from reshuffle.linear.losses.squared_hinge import SquaredHinge

__all__ = [
    "IDENTITY",
    "LOG",
    "LOGIT",
    "LOSSES",
    "Clipped",
    "Hinge",
    "Huber",
    "Link",
    "Logistic",
    "Loss",
    "Multinomial",
    "NegativeBinomial",
    "Poisson",
    "Squared",
    "SquaredHinge",
    "TargetDomain",
    "clip_dual",
    "complete_parameters",
    "compute_curvature",
    "compute_derivative",
    "compute_dual_step",
    "compute_fenchel_gap",
    "compute_value",
    "create_loss",
    "get_dual_bounds",
    "has_flat_pieces",
]
