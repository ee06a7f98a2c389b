"""The default recipe: Gauss-Newton steps on the mean Rayleigh quotient. It never sees an answer.

Near the lowest mode φ, the quotient's curvature in the weights is 2∫p φ² (∇J)(∇J)ᵀ / ∫wφ², where
J is the derivative of log φ. That matrix turns thousands of gradient steps into tens.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.stats import qmc
from tqdm.auto import tqdm

from ..arrays import Array, count
from ..errors import DataError, RefusedError
from ..lazy import quieten_tensorflow
from .domains import Grid, Terms, grid
from .network import Layers, decay, integrals, random_layers, trial
from .predictor import NucleationPredictor
from .problems import Cases, Problem, Tags, problem_named

tf = quieten_tensorflow()

CURVATURE_SAMPLES = 4096
CHECK_EVERY = 5
SETTLED = 1e-9
"""Training ends early once five held-out quotients in a row agree to this share."""
QUADRATURE_TOLERANCE = 1e-3
"""The largest relative change of a held-out quotient when the nodes are doubled."""


def compiled(function: Any) -> Any:
    return tf.function(function, jit_compile=True, autograph=False)


def flatten(layers: Layers) -> Any:
    return tf.concat([tf.reshape(layer, [-1]) for layer in layers], 0)


def unflatten(weights: Any, like: Sequence[Array]) -> list[Any]:
    pieces = tf.split(weights, [layer.size for layer in like])
    return [tf.reshape(piece, layer.shape) for piece, layer in zip(pieces, like, strict=True)]


def train(
    problem: str | Problem,
    *,
    seed: int = 0,
    steps: int = 200,
    hidden: Sequence[int] = (16, 16, 16),
    batch: int = 256,
    progress: bool = True,
) -> NucleationPredictor:
    """Train one network for a whole family of eigenproblems.

    Parameters
    ----------
    problem
        A `Defect` or `Problem`, or the name of one of ours.
    seed
        Fixes the first weights and every sample.
    steps
        The most Gauss-Newton steps to take.
    hidden
        The width of each hidden layer.
    batch
        Tag vectors drawn afresh for each step, rounded up to a power of two.
    progress
        Whether to show a progress bar.

    Returns
    -------
    NucleationPredictor
        The weights with the lowest quotient on held-out tags. `history` has that quotient.
    """
    problem = problem_named(problem)
    rng = np.random.default_rng(count(seed, "seed", 0, 2**32))
    steps = count(steps, "steps", 1, 100_000)
    batch = 2 ** math.ceil(math.log2(count(batch, "batch", 1, 4096)))
    inputs = grid(problem.domain, 1).terms.inputs.shape[-1] + max(len(problem.tags), 1)
    layers = random_layers([inputs, *(count(n, "a width", 1, 64) for n in hidden), 2], rng)
    layers[-1] *= 0.1
    sobol = qmc.Sobol(max(len(problem.tags), 1), rng=rng)

    def draw() -> Tags:
        # A network is worst at the ends of its ranges, so they get more of the samples.
        return problem.spread((1 - np.cos(np.pi * sobol.random(batch))) / 2)

    held_out = draw()
    check_coefficients(problem, held_out)
    descent = _GaussNewton(layers, problem.ceiling, rng)
    best, lowest, history = layers, math.inf, []
    with tqdm(total=steps, desc=problem.name, unit="step", disable=not progress) as bar:
        for step in range(1, steps + 1):
            # Nodes that stood still would let the network hide a jump in φ between two of them.
            nodes = problem.domain.at(*problem.domain.quadrature(1, rng.uniform(-1, 1)))
            descent.step(nodes, problem.cases(draw(), nodes.radius))
            bar.update()
            if step % CHECK_EVERY == 0 or step == steps:
                candidate = descent.layers
                history.append(float(_eigenvalues(problem, candidate, held_out, 2).mean()))
                if history[-1] < lowest:
                    best, lowest = candidate, history[-1]
                elif _quadrature_gap(problem, candidate, held_out) > QUADRATURE_TOLERANCE:
                    # It has begun to hide a jump between the nodes, and would only hide more.
                    descent.start_from(best)
                bar.set_postfix_str(f"held-out quotient {lowest:.9f}")
                if _settled(history, problem.ceiling):
                    bar.total = step
                    break
    _check_quadrature(problem, best, held_out)
    return NucleationPredictor(problem, best, history)


def _settled(history: list[float], ceiling: float) -> bool:
    latest = history[-5:]
    # At the ceiling the quotient is level only because no mode has been found yet.
    if len(latest) < 5 or max(latest) >= ceiling:
        return False
    return max(latest) - min(latest) < SETTLED * abs(latest[-1])


def check_coefficients(problem: Problem, tags: Tags) -> None:
    """Refuse a family that has no lowest mode, or whose ceiling would be false."""
    radius = grid(problem.domain, 1).radius
    cases = problem.cases(tags, radius)
    p = cases.p[0]
    faults = {
        "every coefficient must be finite": ~np.isfinite(p + cases.q + cases.w),
        "the first and last coefficients must be above 0": (p <= 0) | (cases.w <= 0),
    }
    if math.isfinite(problem.ceiling):
        unlike_host = ~np.isclose(cases.q, 1, atol=1e-3) | ~np.isclose(cases.w, 1, atol=1e-3)
        faults["k and m must tend to the host's 1"] = unlike_host & (radius > 1000)
    for rule, broken in faults.items():
        if broken.any():
            case, point = np.argwhere(broken)[0]
            where = "".join(f", {name} = {values[case]:.4g}" for name, values in tags.items())
            raise RefusedError(
                f"In {problem.name}, {rule}; that fails at r = {radius[point]:.4g}{where}."
            )


def _eigenvalues(problem: Problem, layers: list[Array], tags: Tags, refine: int) -> Array:
    nodes = grid(problem.domain, refine)
    energy, norm = integrals(np, layers, nodes, problem.cases(tags, nodes.radius))
    return np.asarray(np.minimum(energy / norm, problem.ceiling))


def _quadrature_gap(problem: Problem, layers: list[Array], tags: Tags) -> float:
    coarse, fine = (_eigenvalues(problem, layers, tags, refine) for refine in (1, 2))
    return float(np.abs(coarse - fine).max() / np.abs(fine).max())


def _check_quadrature(problem: Problem, layers: list[Array], tags: Tags) -> None:
    gap = _quadrature_gap(problem, layers, tags)
    if not gap <= QUADRATURE_TOLERANCE:
        raise DataError(
            f"Doubling the nodes changes a quotient of {problem.name} by {gap:.2g}; the limit is "
            f"{QUADRATURE_TOLERANCE:g}. Move any jump in its profile to r = 1, or give its domain "
            "more nodes."
        )


class _Cap(NamedTuple):
    """Above `ceiling`, a quotient counts only logarithmically, on the scale of `softness`."""

    ceiling: Any
    softness: Any


class _GaussNewton:
    """Levenberg-Marquardt descent, with the curvature estimated from a sample of the nodes."""

    def __init__(self, layers: list[Array], ceiling: float, rng: np.random.Generator) -> None:
        self._ceiling, self._rng = ceiling, rng
        self._softness = 1.0
        self.start_from(layers)

    def start_from(self, layers: list[Array]) -> None:
        self.layers = layers
        self._curvature = np.zeros((sum(layer.size for layer in layers),) * 2)
        self._damping = 1e-2

    def step(self, nodes: Grid, cases: Cases) -> None:
        self._softness = max(self._softness / 2, 1e-7)
        cap = _Cap(*np.array([self._ceiling, self._softness]))
        batch = tf.nest.map_structure(tf.constant, (nodes, cases, cap))
        loss, gradient, density = (x.numpy() for x in _slope(self.layers, *batch))
        self._curvature = (self._curvature + self._sampled_curvature(nodes, cases, density)) / 2
        for _ in range(8):
            damped = self._curvature + self._damping * np.eye(gradient.size)
            change = -cho_solve(cho_factor(damped), gradient)
            moved = unflatten(flatten(self.layers) + change, self.layers)
            gain = loss - _trial_losses(moved, *batch)[0].numpy()
            if gain > 0:
                hoped = -gradient @ change - change @ self._curvature @ change / 2
                self.layers = [layer.numpy() for layer in moved]
                self._damp(max(1 / 3, 1 - (2 * gain / hoped - 1) ** 3))
                return
            self._damp(3)

    def _damp(self, factor: float) -> None:
        # Under this floor, rounding could leave the matrix without a Cholesky factor.
        floor = 1e-13 * np.trace(self._curvature)
        self._damping = min(max(self._damping * factor, floor), 1e6)

    def _sampled_curvature(self, nodes: Grid, cases: Cases, density: Array) -> Array:
        samples = min(CURVATURE_SAMPLES, 4 * density.size, 8 * len(self._curvature))
        # The root gives the mode's faint tail a share of the samples.
        odds = np.sqrt(density).ravel()
        ladder = np.cumsum(odds)
        spacing = ladder[-1] / samples
        picks = np.searchsorted(ladder, (np.arange(samples) + self._rng.random(samples)) * spacing)
        axis, case, point = np.unravel_index(picks, density.shape)
        rows = _rows(
            self.layers,
            Terms(*(term[point, None] for term in nodes.terms)),
            Terms(*(np.stack(term)[axis, point, None] for term in zip(*nodes.slopes, strict=True))),
            cases.scaled_tags[case],
            cases.size[case],
        ).numpy()
        rows *= np.sqrt(2 * odds[picks] * spacing / len(cases.size))[:, None]
        return np.asarray(rows.T @ rows)


# These are compiled once for each shape of network and batch, so a second seed starts at once.


def _losses(layers: Layers, nodes: Grid, cases: Cases, cap: _Cap) -> tuple[Any, Any]:
    """The mean loss, and how much each case's quotient counts in it.

    A case without a bound mode has no minimum to find, and chasing one spoils the others. So the
    part of a quotient that lies above the ceiling fades out as the training goes on.
    """
    energy, norm = integrals(tf.math, layers, nodes, cases)
    quotient = energy / norm
    excess = tf.nn.relu(quotient - cap.ceiling) / cap.softness
    losses = tf.minimum(quotient, cap.ceiling) + cap.softness * tf.math.log1p(excess)
    return tf.reduce_mean(losses), 1 / (1 + excess)


_trial_losses = compiled(_losses)


@compiled
def _slope(layers: Layers, nodes: Grid, cases: Cases, cap: _Cap) -> Any:
    """The loss, its gradient, and p φ² / ∫wφ² by (coordinate, case, point)."""
    with tf.GradientTape() as tape:
        tape.watch(layers)
        loss, shares = _losses(layers, nodes, cases, cap)
    value, _ = trial(tf.math, layers, nodes, cases, plain=False)
    density = value * value * nodes.weights
    density *= (shares / tf.reduce_sum(cases.w * density, -1))[:, None]
    return loss, flatten(tape.gradient(loss, layers)), tf.stack(cases.p) * density


@compiled
def _rows(layers: Layers, *samples: Any) -> Any:
    """How the slope of log φ at each sample changes with each weight."""

    def row(sample: Any) -> Any:
        terms, slope, tags, size = sample
        with tf.GradientTape() as tape:
            tape.watch(layers)
            _, (along,) = decay(tf.math, layers, Grid(None, None, terms, (slope,)), tags, size)
        return flatten(tape.gradient(along, layers))

    return tf.vectorized_map(row, samples)
