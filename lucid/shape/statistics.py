"""Principal component summaries of a set of shapes or images."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray


def outlier_degree(items: NDArray, keep: float = 0.95) -> NDArray:
    """How unlike the whole set each item (n, ...) is (section 4 of the paper).

    The sum of its Mahalanobis distance within the principal components that hold `keep` of the variance, and of its
    distance from them. Each is in units of its root mean square over the set, so a typical item scores about 2.
    """
    centred = items.reshape(len(items), -1) - items.reshape(len(items), -1).mean(0)
    values, vectors = (part[..., ::-1] for part in np.linalg.eigh((centred @ centred.T).astype(float)))
    values = values.clip(0)
    count = np.searchsorted(np.cumsum(values), keep * values.sum()) + 1
    within, off = np.sum(vectors[:, :count] ** 2, axis=1), vectors[:, count:] ** 2 @ values[count:]
    return np.sqrt(within / within.mean()) + np.sqrt(off / max(off.mean(), 1e-12 * values[0]))


def model_quality(train: NDArray, test: NDArray, modes: tuple[int, ...] = (1, 2, 5, 10, 20, 50)) -> pd.DataFrame:
    """How well point sets (n, M, 3) correspond, by the number of principal modes, with position taken out.

    Compactness is the share of the training variance that the modes hold. Generalisation is the mean distance of
    the test points from their reconstruction.
    """
    train, test = ((points - points.mean(1, keepdims=True)).reshape(len(points), -1) for points in (train, test))
    _, sizes, axes = np.linalg.svd(train - train.mean(0), full_matrices=False)
    gaps, rows = test - train.mean(0), {}
    for count in (count for count in modes if count < len(train)):
        left = (gaps - gaps @ axes[:count].T @ axes[:count]).reshape(-1, 3)
        rows[count] = np.sum(sizes[:count] ** 2) / np.sum(sizes**2), np.linalg.norm(left, axis=1).mean()
    return pd.DataFrame(rows, ["compactness", "generalisation"]).T.rename_axis("modes")
