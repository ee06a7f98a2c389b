"""The columns of a regression, which grow block by block without their products being redone."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Array


@dataclass(frozen=True)
class Terms:
    """A matrix, as (rows, columns) blocks side by side, and its Gram matrix."""

    blocks: tuple[Array, ...]
    gram: Array

    @classmethod
    def of(cls, block: Array) -> Terms:
        return cls((block,), block.T @ block)

    def plus(self, block: Array) -> Terms:
        old, gram = len(self.gram), np.empty((len(self.gram) + block.shape[1],) * 2)
        gram[:old, :old], gram[old:, old:] = self.gram, block.T @ block
        gram[:old, old:] = across = self.moments(block)
        gram[old:, :old] = across.T
        return Terms((*self.blocks, block), gram)

    def moments(self, columns: Array) -> Array:
        """The transposed matrix times `columns`."""
        return np.vstack([block.T @ columns for block in self.blocks])

    def split(self, weights: Array) -> list[Array]:
        """The rows of `weights` that belong to each block."""
        return np.split(weights, np.cumsum([block.shape[1] for block in self.blocks[:-1]]))

    def __matmul__(self, weights: Array) -> Array:
        parts = zip(self.blocks, self.split(weights), strict=True)
        product: Array = np.sum([block @ part for block, part in parts], axis=0)
        return product
