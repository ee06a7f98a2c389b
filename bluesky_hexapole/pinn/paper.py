"""The recipe of Kovacs et al., "Conditional physics informed neural networks", as published.

Adam minimises the Rayleigh quotient plus a penalty on the norm, one tag vector a batch, integrating
over Sobol points in a box. It is here to be compared with; `train` is faster and truer.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from scipy.stats import qmc
from tqdm.auto import trange

from ..arrays import Array
from ..errors import RefusedError
from .domains import Domain, Terms, with_coordinates
from .network import random_layers
from .predictor import NucleationPredictor
from .problems import Problem, Tags, problem_named
from .training import compiled, flatten, tf, unflatten

_BATCHES_AT_ONCE = 16


@dataclass(frozen=True)
class Box(Domain):
    """A cube from `low` to `high`. Its boundaries are natural, or with `walls` φ is 0 on them."""

    low: float
    high: float
    dimensions: int = 1
    walls: bool = False

    plain: ClassVar[bool] = True

    @property
    def volume(self) -> float:
        return float((self.high - self.low) ** self.dimensions)

    def sobol(self, engine: qmc.Sobol, points: int) -> Array:
        return np.asarray(self.low + (self.high - self.low) * engine.random(points))

    def quadrature(self, refine: int, skew: float) -> tuple[Array, Array]:
        size = 2 ** (11 + 2 * self.dimensions) * refine
        points = self.sobol(qmc.Sobol(self.dimensions, rng=0), size)
        return points, np.full(size, self.volume / size)

    def factor(self, coordinates: Iterable[Any]) -> Any:
        """Kantorovich's factor, which is 0 on the walls."""
        centred = ((2 * x - self.low - self.high) / (self.high - self.low) for x in coordinates)
        return math.prod(1 - x**4 for x in centred) if self.walls else 1.0

    def terms(self, points: Any) -> Terms:
        zero = np.zeros_like(points[..., 0])
        return Terms(points, zero + self.factor(np.moveaxis(points, -1, 0)), zero)

    def points(self, position: Array) -> Array:
        if self.dimensions == 1:
            return position[..., None]
        return with_coordinates(position, self.dimensions)

    def stretch(self, tags: Tags) -> list[Any]:
        return [1.0] * self.dimensions


@dataclass(frozen=True)
class Recipe:
    """The paper's settings. The counts of points and of tag vectors must be powers of two."""

    box: Box
    hidden: tuple[int, ...]
    repeats: int
    """How many batches an epoch has of each tag vector."""
    tag_vectors: int = 1024
    points: int = 4096
    penalty: float = 1.0
    rate: float = 1e-3
    epochs: int = 1000
    validation: float = 0.2
    """The share of the tag vectors that is held out. With none, every epoch runs at one rate."""
    patience: int = 10
    """Stalled epochs before the rate falls tenfold. After twice as many, training stops."""
    least_gain: float = 1e-4
    """An epoch that gains less has stalled. The paper gives no figure; this is Keras's."""


RECIPES = {
    "toy": Recipe(Box(0, 1, walls=True), (4, 4), 256, 1, 1024, 64, 1e-4, 100, validation=0),
    "planar": Recipe(Box(-16, 16), (8, 8, 8), repeats=4),
    "sphere": Recipe(Box(-5, 5, dimensions=3), (8,) * 5, repeats=16),
}


def train_as_published(
    problem: str | Problem,
    recipe: Recipe | None = None,
    *,
    seed: int = 0,
    progress: bool = True,
    each_epoch: Callable[[NucleationPredictor], None] | None = None,
) -> NucleationPredictor:
    """Train by the paper's recipe.

    Parameters
    ----------
    problem
        "toy", "planar" or "sphere"; or any problem of one coordinate, with a `recipe`.
    recipe
        By default the paper's for that problem, from `RECIPES`.
    each_epoch
        Is shown the network after every epoch.

    Returns
    -------
    NucleationPredictor
        The epoch with the lowest validation loss. `history` has that loss for every epoch.
    """
    problem = problem_named(problem)
    recipe = recipe or RECIPES.get(problem.name)
    if recipe is None:
        raise RefusedError(f"The paper has no recipe for {problem.name}; give a Recipe.")
    problem = replace(problem, domain=recipe.box)
    rng = np.random.default_rng(seed)
    tag_count = max(len(problem.tags), 1)
    fractions = qmc.Sobol(tag_count, rng=rng).random(recipe.tag_vectors)
    training, held_out = np.split(fractions, [round(len(fractions) * (1 - recipe.validation))])
    engine = qmc.Sobol(recipe.box.dimensions, rng=rng)
    adam = _Adam(random_layers([recipe.box.dimensions + tag_count, *recipe.hidden, 1], rng), recipe)

    def mean_loss(run: Any, fractions: Array) -> float:
        total = sum(run(batches) for batches in _batches(problem, recipe, fractions, engine))
        return float(total) / (len(fractions) * recipe.repeats)

    history: list[float] = []
    best, level, stalled = adam.layers(), math.inf, 0
    with trange(recipe.epochs, desc=problem.name, unit="epoch", disable=not progress) as bar:
        for _ in bar:
            engine.reset()
            loss = mean_loss(adam.learn, training)
            history.append(mean_loss(adam.judge, held_out) if len(held_out) else loss)
            bar.set_postfix_str(f"loss {history[-1]:.6f}")
            if each_epoch:
                each_epoch(NucleationPredictor(problem, adam.layers(), history))
            if history[-1] == min(history):
                best = adam.layers()
            stalled += 1
            if history[-1] < level - recipe.least_gain or not len(held_out):
                level, stalled = history[-1], 0
            elif stalled == recipe.patience:
                adam.rate.assign(adam.rate / 10)
            elif stalled == 2 * recipe.patience:
                break
    return NucleationPredictor(problem, best, history)


def _batches(problem: Problem, recipe: Recipe, fractions: Array, engine: Any) -> Iterator[Any]:
    """Stacks of batches, each with one tag vector and the next points of the Sobol sequence."""
    fractions = np.tile(fractions, (recipe.repeats, 1))
    for start in range(0, len(fractions), _BATCHES_AT_ONCE):
        some = fractions[start : start + _BATCHES_AT_ONCE]
        points = recipe.box.sobol(engine, len(some) * recipe.points)
        points = points.reshape(len(some), recipe.points, -1)
        points = np.ascontiguousarray(points.transpose(0, 2, 1), np.float32)
        cases = problem.cases(problem.spread(some), np.linalg.norm(points, axis=1))
        arrays = (points, cases.scaled_tags, cases.p[0], cases.q, cases.w)
        yield [np.broadcast_to(x, (len(some), *x.shape[1:])).astype(np.float32) for x in arrays]


class _Adam:
    """Adam in single precision, compiled over a whole stack of batches."""

    def __init__(self, layers: list[Array], recipe: Recipe) -> None:
        self._like, self._recipe = layers, recipe
        self._weights = tf.Variable(tf.cast(flatten(layers), tf.float32))
        self._mean, self._square = (tf.Variable(tf.zeros_like(self._weights)) for _ in range(2))
        self._steps, self.rate = tf.Variable(0.0), tf.Variable(recipe.rate)
        self.learn, self.judge = self._summed(self._step), self._summed(self._loss)

    def layers(self) -> list[Array]:
        return [layer.numpy() for layer in unflatten(self._weights, self._like)]

    @staticmethod
    def _summed(loss: Any) -> Any:
        return compiled(
            lambda batches: tf.foldl(lambda total, batch: total + loss(batch), batches, 0.0)
        )

    def _loss(self, batch: Any) -> Any:
        points, tags, p, q, w = batch
        first, *others = unflatten(self._weights, self._like)
        box = self._recipe.box
        # A row for each neuron, and one pass back for all three slopes, make this three times
        # as fast as `network.integrals` on so many points and so narrow a network.
        with tf.GradientTape() as tape:
            tape.watch(points)
            bias = tf.transpose(tags @ first[box.dimensions : -1] + first[-1])
            value = tf.transpose(first[: box.dimensions]) @ points + bias
            for layer in others:
                value = tf.transpose(layer[:-1]) @ tf.tanh(value) + layer[-1, :, None]
            value = value[0] * box.factor(tf.unstack(points))
        steepness = tf.reduce_sum(tape.gradient(value, points) ** 2, 0)
        energy = box.volume * tf.reduce_mean(p * steepness + q * value**2)
        norm = box.volume * tf.reduce_mean(w * value**2)
        return energy / norm + self._recipe.penalty * (norm - 1) ** 2

    def _step(self, batch: Any) -> Any:
        with tf.GradientTape() as tape:
            loss = self._loss(batch)
        gradient = tape.gradient(loss, self._weights)
        steps = self._steps.assign_add(1.0)
        mean = self._mean.assign(0.9 * self._mean + 0.1 * gradient)
        square = self._square.assign(0.999 * self._square + 0.001 * gradient**2)
        unbiased = tf.sqrt(1 - 0.999**steps) / (1 - 0.9**steps)
        self._weights.assign_sub(self.rate * unbiased * mean / (tf.sqrt(square) + 1e-7))
        return loss
