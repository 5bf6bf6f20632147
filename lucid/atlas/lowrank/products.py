"""Sums of a design's products a a', for many weightings of the scans at once. Most of a fit's arithmetic is here."""

from collections.abc import Iterator

import torch
from torch import Tensor

NUMBERS_KEPT = 2**24  # the products of this many are kept between rounds. More are made afresh, this many at a time


class Products:
    """Holds a design (scans, R). Each pair of its functions is multiplied once, which leaves one product of matrices.

    Pairs that never occur together, such as two sites' indicators, are passed over.
    """

    def __init__(self, functions: Tensor) -> None:
        self.functions = functions
        self._kept: Tensor | None = None
        self.first, self.second = (functions.abs().T @ functions.abs()).triu().nonzero().T

    def _batches(self) -> Iterator[tuple[slice, Tensor]]:
        """Some scans, and their products (scans, pairs)."""
        size = max(NUMBERS_KEPT // len(self.first), 1)
        if size >= len(self.functions) and self._kept is None:
            self._kept = self.functions[:, self.first] * self.functions[:, self.second]
        if self._kept is not None:
            yield slice(None), self._kept
            return
        for start in range(0, len(self.functions), size):
            scans = slice(start, start + size)
            yield scans, self.functions[scans, self.first] * self.functions[scans, self.second]

    def sums(self, weights: Tensor) -> Tensor:
        """The sum over scans of weight a a', as (K, R, R), for weights (scans, K)."""
        if weights.shape[1] == 1:
            return ((weights * self.functions).T @ self.functions)[None]
        by_pair = torch.stack([weights[scans].T @ products for scans, products in self._batches()]).sum(0)
        size = self.functions.shape[1]
        sums = weights.new_zeros(weights.shape[1], size, size)
        sums[:, self.first, self.second] = by_pair
        sums[:, self.second, self.first] = by_pair
        return sums

    def quadratic_forms(self, matrices: Tensor) -> Tensor:
        """a' M a as (scans, K), for symmetric matrices (K, R, R)."""
        if len(matrices) == 1:
            return (self.functions @ matrices[0] * self.functions).sum(1, keepdim=True)
        by_pair = matrices[:, self.first, self.second] * (1 + (self.first != self.second))
        return torch.cat([products @ by_pair.T for _, products in self._batches()])
