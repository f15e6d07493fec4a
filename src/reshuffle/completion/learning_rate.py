"""The learning rate of matrix completion, which halves on a plateau and decides when to stop."""

import math

_INITIAL_RATE = 2.0
# The final rate at the default tol. A smaller tol lowers it, down to the minimum.
_FINAL_RATE, _MIN_FINAL_RATE = 0.25, 1 / 64
_DEFAULT_TOL = 0.01  # at which the improvement is measured over one epoch
_MAX_WINDOW = 20  # epochs over which the improvement is measured
_MIN_SCALED_TOL = 1e-3  # `tol_scale` does not lower tol below this
_MAX_COOLDOWN_EPOCHS, _COOLDOWN_DIVISOR = 3, 3  # at most a third of a run has a reduced rate


class LearningRateSchedule:
    """The number of Newton steps that an epoch amounts to, for each row.

    It halves whenever the error stops falling by `tol` per epoch. The run ends once that happens at
    the final rate. A smaller `tol` is measured over more epochs, as single ones are noisy.
    """

    def __init__(self, tol: float, epochs: int) -> None:
        self.tol, self.epochs, self.value = tol, epochs, _INITIAL_RATE
        self.errors: list[float] = []
        self.is_finished = False

    @property
    def has_decayed(self) -> bool:
        return self.value < _INITIAL_RATE

    def get_value(self, epoch: int) -> float:
        """Return the rate of `epoch`. Large steps add noise, so the last epochs lower it."""
        remaining_epochs = self.epochs - epoch
        if remaining_epochs <= min(_MAX_COOLDOWN_EPOCHS, self.epochs // _COOLDOWN_DIVISOR):
            return min(self.value, _FINAL_RATE * 2 ** (remaining_epochs - 1))
        return self.value

    def record_error(self, epoch: int, error: float, is_growing: bool, tol_scale: float) -> None:
        """Halve the rate, or finish, if `error` has reached a plateau.

        `is_growing` says that a factor is growing which may not reduce the error yet.
        `tol_scale`, at most 1, multiplies `tol` where the fit converges slowly.
        """
        self.errors.append(error)
        if is_growing or not self.tol:
            return
        tol = max(self.tol * tol_scale, min(self.tol, _MIN_SCALED_TOL))
        window = max(1, round(min(math.sqrt(_DEFAULT_TOL / tol), _MAX_WINDOW)))
        best_error = min(self.errors[:-window], default=math.inf)
        if best_error == math.inf or error < best_error * (1 - min(tol, 1)) ** window:
            return
        final_rate = max(_FINAL_RATE / math.sqrt(_DEFAULT_TOL / self.tol), _MIN_FINAL_RATE)
        if self.value <= min(_FINAL_RATE, final_rate):
            self.is_finished = True
        elif self.get_value(epoch) == self.value:
            self.value, self.errors = self.value / 2, [error]
