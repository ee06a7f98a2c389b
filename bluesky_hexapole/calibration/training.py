"""Train the paper's network. This is the only part of the calibration that needs TensorFlow."""

from dataclasses import replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ..arrays import Array
from .network import Network, pdh_inputs
from .samples import Samples, noise

UNITS = 512
BATCH = 256


def train_network(
    linear: Network, samples: Samples, model: str, recipe: str, seed: int, steps: int | None
) -> Network:
    """The network `model`, "p" or "pdh", fitted to the rows that are not held out."""
    random = np.random.default_rng(seed)
    inputs = _inputs(samples, random)[~samples.held_out]
    hall = samples.hall[~samples.held_out]
    size = inputs[:, :3].std()
    # Inputs and outputs are brought to order one; the scales are folded into the weights below.
    scale = np.repeat([1 / size, 1.0, 1 / size] if model == "pdh" else [1 / size, 0.0, 0.0], 3)
    used = 9 if model == "pdh" else 3
    if recipe == "paper":
        centre, level, spread = np.zeros(9), hall.mean(axis=0), hall.std(axis=0)
        scaled = (inputs * scale)[:, :used]
        weights = _train_as_published(scaled, (hall - level) / spread, seed, steps or 150)
    else:
        residual = hall - linear(inputs)
        centre, level, spread = inputs.mean(axis=0), linear.zero, residual.std(axis=0) + 1e-12
        scaled = ((inputs - centre) * scale)[:, :used]
        weights = _train_quickly(scaled, residual / spread, random, steps)
    first, first_bias, second, second_bias = (np.asarray(part, float) for part in weights)
    first = np.pad(first, ((0, 9 - used), (0, 0))) * scale[:, None]
    hidden = np.vstack([first, first_bias - centre @ first])
    output, bias = (second * spread).T, level + second_bias * spread
    if recipe != "paper":
        # Three units that never switch off carry the linear map, so the rest learn what it misses.
        always_on = 1024.0 * np.ceil(size)
        hidden = np.hstack([hidden, np.vstack([np.eye(9, 3), np.full(3, always_on)])])
        output = np.hstack([output, _single(linear.inverse_slope)])
        bias = bias - always_on * output[:, -3:].sum(axis=1)
    return replace(linear, hidden=_single(hidden), output=_single(output), bias=bias)


def _single(weights: Array) -> Array:
    """Rounded to the precision that they were trained in, which halves the calibration file."""
    return np.ascontiguousarray(weights, np.float32).astype(float)


def _inputs(samples: Samples, random: np.random.Generator) -> Array:
    field = samples.targets[:, :3]
    stride = 6 * float(noise(field).mean())
    inputs = np.vstack(
        [pdh_inputs(field[rows], np.zeros(9), stride) for rows in samples.histories()]
    )
    if len(samples.degaussed) < 6:
        # H soon stands at its maximum, and would be untrained everywhere else. Teach the network
        # that this recording says nothing about it.
        size = abs(field)
        inputs[:, 6:] = size + (inputs[:, 6:] - size) * random.uniform(size=size.shape) ** 1.5
    return inputs


def _network(inputs: int, units: int, seed: int) -> Any:
    start = [keras.initializers.GlorotUniform(seed + layer) for layer in range(2)]
    return keras.Sequential(
        [
            keras.Input((inputs,)),
            keras.layers.Dense(units, "relu", kernel_initializer=start[0]),
            keras.layers.Dense(3, kernel_initializer=start[1]),
        ]
    )


def _train_as_published(inputs: Array, outputs: Array, seed: int, epochs: int) -> list[Array]:
    network = _network(inputs.shape[1], UNITS, seed)
    network.compile(keras.optimizers.Adam(), "mse")
    network.fit(inputs, outputs, epochs=epochs, verbose=0)
    return list(network.get_weights())


def _train_quickly(
    inputs: Array, outputs: Array, random: np.random.Generator, steps: int | None
) -> list[Array]:
    """Adam on larger batches with a decaying rate, the whole loop compiled as one graph."""
    steps = steps or int(np.clip(len(inputs) // 25, 3000, 40_000))
    network = _network(inputs.shape[1], UNITS - 3, int(random.integers(2**30)))
    rate = keras.optimizers.schedules.CosineDecay(1e-2, steps)
    optimizer = keras.optimizers.Adam(rate)
    optimizer.build(network.trainable_variables)

    @tf.function(jit_compile=True)
    def train(x: Any, y: Any, batches: Any) -> None:
        for rows in batches:
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.square(network(tf.gather(x, rows)) - tf.gather(y, rows)))
            variables = network.trainable_variables
            optimizer.apply(tape.gradient(loss, variables), variables)

    batches = random.integers(len(inputs), size=(steps, BATCH), dtype=np.int32)
    train(tf.constant(inputs, tf.float32), tf.constant(outputs, tf.float32), tf.constant(batches))
    return list(network.get_weights())
