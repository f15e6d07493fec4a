"""Reject a cross-validation that passes an offset to `fit` but cannot pass it to the scorer."""

import traceback
from typing import Any


def _can_receive_offset(scorer: Any, score_params: dict[str, Any]) -> bool:
    # Only a cross-validation gets here, and it has imported this slow module.
    from sklearn.metrics._scorer import _BaseScorer, _MultimetricScorer, _PassthroughScorer

    if isinstance(scorer, _MultimetricScorer):
        return all(_can_receive_offset(child, score_params) for child in scorer._scorers.values())
    if isinstance(scorer, _PassthroughScorer):
        return bool(score_params.keys() - {"sample_weight"})  # the offset may have an alias
    # A metric's scorer calls predict(X). A user's callable handles the offset itself.
    return not isinstance(scorer, _BaseScorer)


def check_scorer_receives_offset(offset: Any) -> None:
    """Raise in `fit` if scikit-learn is about to score the model without `offset`.

    Raising in `score` is not enough: scikit-learn turns that exception into a NaN score, and a
    search then selects its first candidate. It does raise if every fit fails. It tells an estimator
    nothing about the scorer, which is therefore read from the calling frame.
    """
    for frame, _ in traceback.walk_stack(None):
        caller = frame.f_globals.get("__name__"), frame.f_code.co_name
        if caller != ("sklearn.model_selection._validation", "_fit_and_score"):
            continue
        scorer, score_params = frame.f_locals["scorer"], frame.f_locals["score_params"]
        is_forwarded = any(value is offset for value in frame.f_locals["fit_params"].values())
        if is_forwarded and not _can_receive_offset(scorer, score_params):
            raise ValueError(
                "offset is passed to fit but not to the scorer. Call sklearn.set_config("
                "enable_metadata_routing=True), request offset for both fit and score (the "
                "default), and use scoring=None: named metrics call predict without an offset."
            )
        return
