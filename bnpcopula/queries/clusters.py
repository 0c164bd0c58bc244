"""A point partition of the rows, from draws of their labels, in memory linear in the rows."""

import jax
import numpy as np
from jaxtyping import Array, Int
from scipy.special import xlogy

from bnpcopula.data.observed import Observed
from bnpcopula.distributions.link import Boxes
from bnpcopula.numerics import draws
from bnpcopula.numerics.compute import compile_function, map_in_threads
from bnpcopula.queries.evaluator import Chunk, Evaluator

_DRAW_COUNT = 100
_START_COUNT = 5
_MAX_ITERATIONS = 30


def draw_labels(evaluator: Evaluator, observed: Observed) -> np.ndarray:
    """Return each row's sampled component under thinned draws, of shape (draws, rows)."""
    evaluator = evaluator.thinned(_DRAW_COUNT)
    labels = np.empty((evaluator.count, len(observed.lower)), np.int16)

    def store(chunk: Chunk) -> None:
        drawn = np.asarray(_sample_labels(chunk.evaluator, chunk.boxes, int(chunk.rows[0])))
        labels[:, chunk.rows] = drawn[:, : len(chunk.rows)]

    map_in_threads(store, evaluator.iterate_chunks(observed))
    return labels


def _count_overlaps(labels: np.ndarray, partition: np.ndarray) -> np.ndarray:
    """Return the rows in each component and cluster, of shape (draws, components, clusters)."""
    shape = int(labels.max()) + 1, int(partition.max()) + 1
    counts = [
        np.bincount(components * np.int64(shape[1]) + partition, minlength=np.prod(shape))
        for components in labels
    ]
    return np.reshape(counts, (-1, *shape))


def _compute_losses(overlaps: np.ndarray) -> np.ndarray:
    """Return each cluster's term of the expected variation of information, less a constant."""
    sizes = overlaps[0].sum(axis=0)
    return xlogy(sizes, sizes) - 2 * xlogy(overlaps, overlaps).sum(axis=1).mean(axis=0)


def _average_by_row(labels: np.ndarray, tables: np.ndarray) -> np.ndarray:
    total = np.zeros((labels.shape[1], tables.shape[-1]), np.float32)
    for components, table in zip(labels, tables.astype(np.float32), strict=True):
        total += table[components]
    return total / len(labels)


def _merge_clusters(overlaps: np.ndarray) -> np.ndarray:
    """Return each cluster's new label, after merging the best pair while that lowers the loss."""
    new_labels, overlaps = np.arange(overlaps.shape[-1]), overlaps.copy()

    def compute_merge_gains(cluster: int) -> np.ndarray:
        separate_losses = _compute_losses(overlaps)
        gains = (
            separate_losses[cluster]
            + separate_losses
            - _compute_losses(overlaps + overlaps[..., cluster, None])
        )
        return np.where(
            np.isin(np.arange(len(new_labels)), new_labels[new_labels != cluster]), gains, 0
        )

    gains = np.array([compute_merge_gains(cluster) for cluster in range(len(new_labels))])
    while gains.max() > 1e-9:
        kept, removed = divmod(int(gains.argmax()), len(new_labels))
        overlaps[..., kept] += overlaps[..., removed]
        new_labels[new_labels == removed] = kept
        gains[removed] = gains[:, removed] = 0
        gains[kept] = gains[:, kept] = compute_merge_gains(kept)
    return new_labels


def _minimise_loss(labels: np.ndarray, partition: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the loss and the partition at a local minimum, starting from `partition`.

    Each iteration moves every row to its best cluster at once. When that no longer lowers the loss,
    clusters are merged.
    """
    best = np.inf, partition
    for _ in range(_MAX_ITERATIONS):
        partition = np.unique(partition, return_inverse=True)[1]
        overlaps = _count_overlaps(labels, partition)
        if (loss := _compute_losses(overlaps).sum()) < best[0] - 1e-9:
            best = loss, partition
            scores = 2 * _average_by_row(labels, np.log(overlaps + 0.5))
            partition = (scores - np.log(overlaps[0].sum(axis=0) + 0.5)).argmax(axis=1)
            continue
        partition = _merge_clusters(_count_overlaps(labels, best[1]))[best[1]]
        if (partition == best[1]).all():
            break
    return best


def find_point_partition(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's cluster and certainty, given `labels` of shape (draws, rows).

    The partition minimises the expected variation of information, and the largest cluster comes
    first. A row's certainty is the expected share of its component that lies in its cluster.
    """
    starts = [*labels[:: -(-len(labels) // _START_COUNT)], np.zeros_like(labels[0])]
    _, partition = min(
        map_in_threads(lambda s: _minimise_loss(labels, s), starts), key=lambda result: result[0]
    )
    partition = np.argsort(np.argsort(-np.bincount(partition), kind="stable"))[partition]
    overlaps = _count_overlaps(labels, partition)
    shares = _average_by_row(labels, overlaps / np.maximum(overlaps.sum(axis=2, keepdims=True), 1))
    return partition, np.minimum(shares[np.arange(len(partition)), partition], 1).astype(float)


@compile_function()
def _sample_labels(evaluator: Evaluator, boxes: Boxes, stream: int) -> Int[Array, "draw obs"]:
    """Return a sample of each row's label under each draw."""

    def sample_for_draw(position: Array) -> Array:
        key = evaluator.get_key(position)
        logits = evaluator.get_mixture(position).log_measures(key, evaluator.given.append_to(boxes))
        return draws.sample_categorical(jax.random.fold_in(key, stream), logits)

    return evaluator.map_draws(sample_for_draw)
