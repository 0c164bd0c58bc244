"""Summaries of the posterior of one covariate's partition, from draws of shape (draws, levels)."""

import numpy as np


def merge_probabilities(blocks: np.ndarray) -> np.ndarray:
    """Return the fraction of the draws in which each pair of levels is in one block."""
    return (blocks[:, :, None] == blocks[:, None, :]).mean(axis=0)


def find_point_partition(blocks: np.ndarray) -> np.ndarray:
    """Return the sampled partition that minimises the posterior expected Binder loss.

    That loss counts the pairs of levels that are wrongly merged or wrongly separated.
    """
    distinct = np.unique(blocks, axis=0)
    is_merged = distinct[:, :, None] == distinct[:, None, :]
    return distinct[np.abs(is_merged - merge_probabilities(blocks)).sum(axis=(1, 2)).argmin()]
