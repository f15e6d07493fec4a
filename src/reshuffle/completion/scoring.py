"""Predictions from `Factors`."""

from typing import Any

import numpy as np

from reshuffle.completion.factors import Factors
from reshuffle.completion.ids import UNSEEN
from reshuffle.runtime.arrays import Array, Floats, make_contiguous, make_readonly
from reshuffle.runtime.jit import kernel
from reshuffle.runtime.thread_pool import ThreadPool

_PAIR_COST = 4  # the overhead of one prediction, in factors


@kernel
def _compute_scores(arrays: tuple[Array, ...], users: Array, items: Array, scores: Floats) -> None:
    user_biases, item_biases, user_factors, item_factors = arrays
    for t in range(len(scores)):
        user, item, score = users[t], items[t], 0.0
        if user != UNSEEN and item != UNSEEN:
            for k in range(user_factors.shape[1]):
                score += np.float64(user_factors[user, k]) * item_factors[item, k]
        if user != UNSEEN:
            score += user_biases[user]
        if item != UNSEEN:
            score += item_biases[item]
        scores[t] = score


def check_model_arrays(model: Factors) -> tuple[Array, ...]:
    """Return the biases and factors with validated shapes, as the kernel checks no index."""
    arrays = model.user_biases, model.item_biases, model.user_factors, model.item_factors
    rank = model.user_factors.shape[-1]
    if [array.shape for array in arrays[2:]] != [(*array.shape, rank) for array in arrays[:2]]:
        shapes = [array.shape for array in arrays]
        raise ValueError(f"The shapes of the model's biases and factors do not match: {shapes}.")
    return tuple(make_readonly(make_contiguous(array, np.float32)) for array in arrays)


def _check_codes(codes: Any, code_count: int, name: str) -> Array:
    codes = np.asarray(codes)
    is_valid = not codes.size or (
        codes.dtype.kind in "iu" and codes.min() >= UNSEEN and codes.max() < code_count
    )
    if codes.ndim != 1 or not is_valid:
        raise ValueError(
            f"The {name} must be a 1-D array of codes from {UNSEEN} to {code_count - 1}."
        )
    return make_readonly(make_contiguous(codes, np.int64))


def convert_to_ratings(model: Factors, scores: Floats) -> Floats:
    return np.minimum(np.maximum(model.mean + model.scale * scores, model.lowest), model.highest)


def predict_ratings(model: Factors, users: Any, items: Any, n_jobs: int | None = None) -> Floats:
    """Predict the rating of each pair of codes. An `UNSEEN` code has no bias and no factors."""
    users = _check_codes(users, len(model.user_biases), "users")
    items = _check_codes(items, len(model.item_biases), "items")
    if len(users) != len(items):
        raise ValueError(f"There are {len(users):,} users and {len(items):,} items.")
    arrays, scores = check_model_arrays(model), np.empty(len(users))
    with ThreadPool(n_jobs) as thread_pool:
        thread_pool.parallel_for(
            lambda _, start, stop: _compute_scores(
                arrays, users[start:stop], items[start:stop], scores[start:stop]
            ),
            len(scores),
            len(scores) * (_PAIR_COST + model.user_factors.shape[1]),
        )
    return convert_to_ratings(model, scores)
