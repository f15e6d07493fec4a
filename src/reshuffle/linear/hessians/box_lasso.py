"""A primal active-set method for a dense quadratic with a weighted elastic net and bounds.

A variable's penalty is linear between its breakpoints: the bounds, and 0 under an L1 term. Active
variables lie between breakpoints. Their Cholesky factor is updated, also from one problem to the
next, so that collinearity costs nothing.

Osborne, Presnell and Turlach (2000), "A new approach to variable selection in least squares
problems".
"""

import math
from typing import NamedTuple

import numpy as np

from reshuffle.linear.hessians.updated_cholesky import (
    JITTER,
    UpdatedCholesky,
    create_cholesky,
    dot_prefix,
    extend_factor,
    factor_members,
    remove_member,
    solve_lower,
    solve_upper,
)
from reshuffle.runtime.arrays import Floats
from reshuffle.runtime.jit import inlined, kernel

_MIN_INSERTIONS, _MEMBERS_PER_INSERTION = 4, 8  # limit the variables that enter in one round
_MIN_VIOLATION = 1e-10  # relative to the L1 weight
# Duplicate columns can violate their conditions by rounding alone, and would swap forever.
_SMALL_VIOLATION, _MAX_SMALL_ROUNDS = 1e-7, 3
_MIN_ROUNDS = 100
MIN_BLOCKED_MEMBERS = 128
"""From this size, LAPACK factors faster than `extend_factor`."""


class BoxPenalty(NamedTuple):
    """The penalty sum(l1 * |w| + l2 * w^2 / 2) for lower <= w <= upper."""

    l1: Floats
    l2: Floats
    lower: Floats
    upper: Floats


class Workspace(NamedTuple):
    signs: Floats
    """For an active variable, the sign of the side of 0 on which it lies."""
    changes: Floats
    """Of each variable, since the gradient was updated."""
    whitened: Floats
    direction: Floats


def create_workspace(size: int) -> Workspace:
    return Workspace(*np.zeros((len(Workspace._fields), size)))


@inlined
def _is_between_breakpoints(penalty: BoxPenalty, j: int, value: float) -> bool:
    return penalty.lower[j] < value < penalty.upper[j] and (value != 0.0 or not penalty.l1[j])


@inlined
def _activate_support(
    cholesky: UpdatedCholesky, workspace: Workspace, penalty: BoxPenalty, w: Floats
) -> None:
    """Make the members those variables of `w` that lie between breakpoints."""
    for position in range(cholesky.member_count[0] - 1, -1, -1):
        j = cholesky.members[position]
        if not _is_between_breakpoints(penalty, j, w[j]):
            remove_member(cholesky, position, workspace.whitened)
    count = cholesky.member_count[0]
    for j in range(len(w)):
        workspace.signs[j], workspace.changes[j] = math.copysign(1.0, w[j]), 0.0
        if not cholesky.is_member[j] and _is_between_breakpoints(penalty, j, w[j]):
            cholesky.members[count] = j
            count += 1
    extend_factor(cholesky, count)


@inlined
def _get_breakpoint(penalty: BoxPenalty, j: int, sign: float, direction: float) -> float:
    """Return the next breakpoint of an active variable that moves along `direction`."""
    is_shrinking = penalty.l1[j] > 0.0 and sign * direction < 0.0
    if direction > 0.0:
        return min(penalty.upper[j], 0.0) if is_shrinking else penalty.upper[j]
    return max(penalty.lower[j], 0.0) if is_shrinking else penalty.lower[j]


@inlined
def _minimize_members(
    cholesky: UpdatedCholesky, workspace: Workspace, penalty: BoxPenalty, w: Floats
) -> float:
    """Take Newton steps, removing each variable that blocks one. Return the decrease."""
    whitened, direction, decrease = workspace.whitened, workspace.direction, 0.0
    while True:
        count = cholesky.member_count[0]
        for k in range(count):
            direction[k] = -whitened[k]
        solve_upper(cholesky, direction)
        length, blocking, blocked_value = 1.0, -1, 0.0
        for k in range(count):
            j = cholesky.members[k]
            value = _get_breakpoint(penalty, j, workspace.signs[j], direction[k])
            if abs(value - w[j]) < length * abs(direction[k]):
                length, blocking, blocked_value = abs((value - w[j]) / direction[k]), k, value
        decrease += length * (1.0 - 0.5 * length) * dot_prefix(whitened, whitened, count)
        for k in range(count):
            j = cholesky.members[k]
            value = min(max(w[j] + length * direction[k], penalty.lower[j]), penalty.upper[j])
            w[j] = blocked_value if k == blocking else value
            workspace.changes[j] += length * direction[k]
            whitened[k] *= 1.0 - length
        if blocking < 0:
            return decrease
        remove_member(cholesky, blocking, whitened)


@inlined
def _update_gradient(
    cholesky: UpdatedCholesky, workspace: Workspace, penalty: BoxPenalty, gradient: Floats
) -> float:
    """Apply `changes` to `gradient`. Return the gap that the error of `shifts` leaves."""
    changes, size = workspace.changes, len(gradient)
    if 3 * cholesky.member_count[0] < size:  # an axpy for each change, or a dot for each nonmember
        for j in range(size):
            if changes[j]:
                row, change = cholesky.matrix[j], changes[j]
                for k in range(np.uint64(size)):
                    gradient[k] += change * row[k]
    else:
        for j in range(size):
            if not cholesky.is_member[j]:
                gradient[j] += dot_prefix(cholesky.matrix[j], changes, size)
    gap = 0.0
    for j in range(size):
        error = (penalty.l2[j] - cholesky.shifts[j]) * changes[j]
        if cholesky.is_member[j]:
            jitter_error = JITTER * cholesky.matrix[j, j] * changes[j]
            gradient[j] = error - jitter_error - penalty.l1[j] * workspace.signs[j]
        else:
            gradient[j] += penalty.l2[j] * changes[j]
        gap += 0.5 * error * error / penalty.l2[j] if error else 0.0
        changes[j] = 0.0
    return gap


@inlined
def _insert_violators(
    cholesky: UpdatedCholesky,
    workspace: Workspace,
    penalty: BoxPenalty,
    w: Floats,
    gradient: Floats,
) -> float:
    """Append the worst violators of the KKT conditions. Return the largest relative violation."""
    scores, max_violation, violator_count = workspace.direction, 0.0, 0
    for j in range(len(w)):
        scores[j] = 0.0
        if cholesky.is_member[j]:
            continue
        workspace.signs[j] = sign = math.copysign(1.0, w[j] if w[j] else -gradient[j])
        slope = gradient[j] + sign * penalty.l1[j]
        is_blocked = w[j] == (penalty.lower[j] if slope > 0.0 else penalty.upper[j])
        violation = 0.0 if is_blocked else abs(slope) if w[j] else -sign * slope
        if violation > _MIN_VIOLATION * penalty.l1[j]:
            scores[j] = violation * violation / (cholesky.matrix[j, j] + penalty.l2[j])
            max_violation = max(max_violation, violation / penalty.l1[j])
            violator_count += 1
    count = cholesky.member_count[0]
    for _ in range(min(violator_count, _MIN_INSERTIONS + count // _MEMBERS_PER_INSERTION)):
        worst = 0
        for j in range(len(w)):
            worst = j if scores[j] > scores[worst] else worst
        if scores[worst] > 0.0:
            cholesky.members[count], scores[worst] = worst, 0.0
            count += 1
    extend_factor(cholesky, count)
    return max_violation


@inlined
def minimize_quadratic(
    cholesky: UpdatedCholesky,
    workspace: Workspace,
    penalty: BoxPenalty,
    w: Floats,
    gradient: Floats,
    allowed_gap: float,
) -> float:
    """Minimise from the feasible `w`, and return the decrease of the objective.

    `gradient` is that of the quadratic and the L2 term. Both are updated. The factor's `shifts`
    may differ from `penalty.l2` by under a factor of 2: steps then repeat until `allowed_gap`.
    """
    _activate_support(cholesky, workspace, penalty, w)
    decrease, solved_count, small_round_count = 0.0, 0, 0
    for _ in range(_MIN_ROUNDS + 2 * len(w)):
        for k in range(solved_count, cholesky.member_count[0]):
            j = cholesky.members[k]
            workspace.whitened[k] = gradient[j] + penalty.l1[j] * workspace.signs[j]
        solve_lower(cholesky, workspace.whitened, solved_count)
        decrease += _minimize_members(cholesky, workspace, penalty, w)
        gap = _update_gradient(cholesky, workspace, penalty, gradient)
        solved_count = 0 if gap else cholesky.member_count[0]
        violation = _insert_violators(cholesky, workspace, penalty, w, gradient)
        small_round_count += 0.0 < violation < _SMALL_VIOLATION
        if not gap > allowed_gap and (not violation or small_round_count > _MAX_SMALL_ROUNDS):
            break
    return decrease


def factor_support(cholesky: UpdatedCholesky, penalty: BoxPenalty, w: Floats) -> None:
    """Factor the active variables of `w` anew, with those least likely to leave first."""
    is_active = (penalty.lower < w) & (w < penalty.upper) & ((w != 0) | (penalty.l1 == 0))
    members = np.flatnonzero(is_active)
    distances = np.where(penalty.l1 > 0, w * w * cholesky.matrix.diagonal(), np.inf)
    factor_members(cholesky, members[np.argsort(-distances[members], kind="stable")])


@kernel
def _minimize_exactly(
    cholesky: UpdatedCholesky,
    workspace: Workspace,
    penalty: BoxPenalty,
    w: Floats,
    gradient: Floats,
) -> None:
    minimize_quadratic(cholesky, workspace, penalty, w, gradient, 0.0)


def solve_box_lasso(
    hessian: Floats, x: Floats, gradient: Floats, l1_weights: Floats, lower: Floats, upper: Floats
) -> Floats:
    """Return the w within the bounds that minimises a quadratic plus l1_weights @ |w|.

    The quadratic is gradient @ d + d @ hessian @ d / 2, with d = w - x, and `x` is feasible.
    """
    penalty = BoxPenalty(l1_weights, np.zeros(len(x)), lower, upper)
    cholesky, w = create_cholesky(np.ascontiguousarray(hessian)), x.copy()
    if len(x) >= MIN_BLOCKED_MEMBERS:
        factor_support(cholesky, penalty, w)
    _minimize_exactly(cholesky, create_workspace(len(x)), penalty, w, gradient.copy())
    return w
