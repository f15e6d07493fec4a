"""Select the solver of a proximal subproblem whose Hessian is a dense matrix."""

import numpy as np

from reshuffle.linear.hessians.box_lasso import solve_box_lasso
from reshuffle.linear.hessians.quadratic_group_lasso import solve_group_lasso
from reshuffle.linear.hessians.quadratic_lasso import solve_lasso
from reshuffle.linear.penalties.base import Penalty
from reshuffle.linear.penalties.group_lasso import GroupPenalty
from reshuffle.linear.penalties.weighted import WeightedPenalty
from reshuffle.runtime.arrays import Floats

_LASSO_TOLERANCE = 1e-8  # KKT violation, relative to the L1 weight


def solve_dense_subproblem(
    hessian: Floats, x: Floats, gradient: Floats, penalty: Penalty
) -> Floats:
    """Return the w that minimizes gradient @ d + d @ hessian @ d / 2 + h(w), with d = w - x."""
    if isinstance(penalty, GroupPenalty):
        return solve_group_lasso(hessian, x, gradient, penalty)
    l1_weights = penalty.get_l1_weights(len(x))
    if isinstance(penalty, WeightedPenalty) and penalty.has_bounds:
        return solve_box_lasso(hessian, x, gradient, l1_weights, *penalty.get_bounds(len(x)))
    if penalty.is_uniform:
        return solve_lasso(hessian, x, gradient, l1_weights, _LASSO_TOLERANCE * penalty.l1_weight)
    # Relative to the columns' norms, one tolerance suits columns of any scale.
    scales = np.sqrt(hessian.diagonal())
    ratios = l1_weights / scales
    tolerance = _LASSO_TOLERANCE * ratios[ratios > 0].min(initial=ratios.max())
    return solve_lasso(hessian, x, gradient, l1_weights, tolerance, scales)
