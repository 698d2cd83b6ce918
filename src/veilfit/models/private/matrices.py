"""Vectors and symmetric matrices that were opened with noise."""

import numpy as np

from veilfit.arrays import Floats


def shrunk(values: Floats, noise: float) -> Floats:
    """Each value times the share of it that seems to be signal, alone or with the others."""
    together = 1 - noise**2 / max(float(np.mean(values**2)), 1.1 * noise**2)
    alone = 1 - 2 * noise**2 / np.maximum(values**2, noise**2)
    return values * np.maximum(together, alone)


def floored(matrix: Floats, least: float) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray(vectors * np.maximum(values, least) @ vectors.T)


def denoised(seen: Floats, expected: Floats, noise: float) -> Floats:
    """Keeps what stands out of the noise in `seen - expected`.

    Noise alone gives eigenvalues up to noise * sqrt(2 * size). Those beyond lose the noise's push,
    and those within lose the share of their variance that is noise.
    """
    values, vectors = np.linalg.eigh(seen - expected)
    size = len(values)
    outstanding = np.sqrt(np.maximum(values**2 - 2 * size * noise**2, 0))
    from_noise = (size + 1) / 2 * noise**2
    bulk = float(np.mean(np.minimum(values**2, 4 * from_noise)))
    share = max(0.25, 1 - from_noise / max(bulk, from_noise))
    kept = np.sign(values) * np.maximum(outstanding, share * np.abs(values))
    return np.asarray(expected + vectors * kept @ vectors.T)


def whitener(gram: Floats) -> Floats:
    """W with W' gram W = I."""
    scale = 1 / np.sqrt(gram.diagonal())
    values, vectors = np.linalg.eigh(gram * scale * scale[:, None])
    return np.asarray(scale[:, None] * vectors / np.sqrt(np.maximum(values, 1e-14)))
