"""Rate players from games: a finite sum in which each term depends on two coordinates.

A game that `a` won against `b` has loss log(1 + exp(skill[b] - skill[a])), the Bradley-Terry model.
The games are simulated, so the ratings can be compared with the true skills.
"""

import math

import numpy as np

import reshuffle as rs

PLAYER_COUNT, GAME_COUNT = 500, 50_000


def compute_value(pair, game):
    return math.log1p(math.exp(pair[1] - pair[0]))


def compute_gradient(pair, game, out):
    upset_probability = 1 / (1 + math.exp(pair[0] - pair[1]))
    out[0], out[1] = -upset_probability, upset_probability


random = np.random.default_rng(0)
skills = random.standard_normal(PLAYER_COUNT)
home = random.integers(PLAYER_COUNT, size=GAME_COUNT)
away = (home + random.integers(1, PLAYER_COUNT, size=GAME_COUNT)) % PLAYER_COUNT
home_won = skills[home] - skills[away] > random.logistic(size=GAME_COUNT)
winner_first = np.where(home_won, [home, away], [away, home]).T

problem = rs.FiniteSum(
    compute_gradient,
    GAME_COUNT,
    PLAYER_COUNT,
    value=compute_value,
    support=winner_first,
    alpha=1 / GAME_COUNT,
    constants={"convex": True},
)
print(f"largest error of the gradient: {problem.check_gradient():.1e}")

optimum = rs.minimize(problem, tol=1e-10)
print(f"compiled: {problem.compiled}")
print(f"{optimum.method}: objective {optimum.objective:.6f}, proven to within {optimum.gap:.1e}")
print(f"correlation with the true skills: {np.corrcoef(optimum.x, skills)[0, 1]:.3f}")

for order in ("replacement", "reshuffle", "balanced"):
    result = rs.minimize(problem, method="sgd", order=order, step=0.005, epochs=100)
    print(f"{order:>11}: {result.objective - optimum.objective:.1e} above the optimum")
