"""Segment a noisy image by a graph cut: a finite sum in which each term depends on two pixels.

A cut has a cost for each pixel that it gives the less likely label, and for each pair of neighbours
that it separates. The minimiser of sum (x_p - evidence_p)^2 / 2 + sum w_pq |x_p - x_q| is positive
on exactly a minimum cut. Here each edge is a term, with its absolute value smoothed.

Run it with a file name to save the figure, which needs Matplotlib.
"""

import math
import sys

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import maximum_flow

import reshuffle as rs

SMOOTHING = 0.1


def generate_noisy_image(size, seed=0):
    """Return the true labels of a ring and a bar, and noisy integer evidence for them."""
    y, x = np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j]
    radius = np.hypot(x + 0.25, y)
    true_labels = ((radius > 0.25) & (radius < 0.6)) | ((abs(x - 0.68) < 0.14) & (abs(y) < 0.75))
    noise = np.random.default_rng(seed).normal(0, 60, true_labels.shape)
    return true_labels, np.round(np.where(true_labels, 50, -50) + noise).astype(np.int32)


def build_edges(evidence):
    """Return the pixel grid's edges, and integer weights that are larger for similar pixels."""
    pixels = np.arange(evidence.size).reshape(evidence.shape)
    horizontal, vertical = (pixels[:, :-1], pixels[:, 1:]), (pixels[:-1], pixels[1:])
    edges = np.vstack([np.stack(ends, axis=-1).reshape(-1, 2) for ends in (horizontal, vertical)])
    contrast = np.subtract(*evidence.ravel()[edges.T])
    return edges, np.round(30 + 15 * np.exp(-((contrast / 100) ** 2))).astype(np.int32)


# A row of `terms` holds an edge's weight, then each endpoint's evidence and inverse degree.
def compute_value(x, i, terms):
    weight, first, second, first_fraction, second_fraction = terms[i]
    data_term = first_fraction * (x[0] - first) ** 2 + second_fraction * (x[1] - second) ** 2
    return data_term / 2 + weight * math.sqrt((x[0] - x[1]) ** 2 + SMOOTHING**2)


def compute_gradient(x, i, terms, out):
    weight, first, second, first_fraction, second_fraction = terms[i]
    edge_derivative = weight * (x[0] - x[1]) / math.sqrt((x[0] - x[1]) ** 2 + SMOOTHING**2)
    out[0] = first_fraction * (x[0] - first) + edge_derivative
    out[1] = second_fraction * (x[1] - second) - edge_derivative


def build_relaxation(evidence, edges, weights):
    """Divide each pixel's squared term among its edges: as `alpha`, it would make terms dense."""
    inverse_degrees = 1 / np.bincount(edges.ravel())
    terms = np.column_stack([weights, evidence.ravel()[edges], inverse_degrees[edges]])
    return rs.FiniteSum(
        compute_gradient,
        len(edges),
        evidence.size,
        value=compute_value,
        args=(terms,),
        support=edges,
        constants={"convex": True, "mu": 1 / len(edges)},
    )


def compute_cut_value(labels, evidence, edges, weights):
    labels, evidence = labels.ravel(), evidence.ravel()
    separated = labels[edges[:, 0]] != labels[edges[:, 1]]
    return int(abs(evidence)[labels != (evidence > 0)].sum() + weights[separated].sum())


def round_to_cut(x, evidence, edges, weights):
    """Return the minimum-cost level set near 0: smoothing moves tied pixels to both sides of 0."""
    level_sets = (x.reshape(evidence.shape) > level for level in np.linspace(-1, 1, 41))
    return min(level_sets, key=lambda labels: compute_cut_value(labels, evidence, edges, weights))


def compute_maximum_flow(evidence, edges, weights):
    """Return the maximum flow from a source at the positive pixels to a sink at the others."""
    evidence, pixels = evidence.ravel(), np.arange(evidence.size)
    source, sink = len(pixels), len(pixels) + 1
    tails = np.concatenate([*edges.T, np.where(evidence > 0, source, pixels)])
    heads = np.concatenate([*edges.T[::-1], np.where(evidence > 0, pixels, sink)])
    capacities = np.concatenate([weights, weights, abs(evidence)])
    graph = sparse.csr_matrix((capacities, (tails, heads)), shape=(sink + 1, sink + 1))
    return int(maximum_flow(graph, source, sink).flow_value)


def plot_panels(path, panels):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(2.4 * len(panels), 2.7), layout="constrained")
    for axes, (title, image) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        axes.imshow(image, cmap="gray", interpolation="nearest")
        axes.set(title=title, xticks=[], yticks=[])
    figure.savefig(path, dpi=100)


def main(figure_path=None, size=96):
    true_labels, evidence = generate_noisy_image(size)
    graph = evidence, *build_edges(evidence)
    problem = build_relaxation(*graph)
    optimum = rs.minimize(problem)
    labels = round_to_cut(optimum.x, *graph)

    rho = rs.theory.constants(problem, minimiser=optimum.x).rho
    print(f"{problem.size:,} edges, rho = {rho:.2e} = {rho * problem.size:.0f} / edges")
    print(f"{optimum.method}: {optimum.epochs} epochs, proven to within {optimum.gap:.1e}")
    print(
        f"cut {compute_cut_value(labels, *graph):,}, maximum flow {compute_maximum_flow(*graph):,}"
    )
    thresholded = evidence > 0
    accuracy, baseline = np.mean(labels == true_labels), np.mean(thresholded == true_labels)
    print(f"pixels right: {accuracy:.1%}; uncut, {baseline:.1%}")
    for order in ("replacement", "reshuffle"):
        step = rs.Decay(1.0, per_epoch=True)
        result = rs.minimize(problem, method="sgd", order=order, step=step, epochs=100)
        excess = result.objective / optimum.objective - 1
        cut = compute_cut_value(round_to_cut(result.x, *graph), *graph)
        print(f"{order:>11}: {excess:.1e} above the optimum, cut {cut:,}")
    if figure_path:
        panels = {"Noisy image": evidence, "Each pixel alone": thresholded}
        plot_panels(
            figure_path, panels | {"Relaxation": optimum.x.reshape(evidence.shape), "Cut": labels}
        )


if __name__ == "__main__":
    main(*sys.argv[1:2])
