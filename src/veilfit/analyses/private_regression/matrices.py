"""Vectors and symmetric matrices that were opened with noise."""

import numpy as np

from veilfit.common.arrays import Floats
from veilfit.numerics import exact


def shrunk(values: Floats, noise: float) -> Floats:
    """Each value times the share of it that seems to be signal, alone or with the others."""
    together = 1 - noise * noise / max(float(exact.mean(values * values)), 1.1 * noise * noise)
    alone = 1 - 2 * noise * noise / np.maximum(values * values, noise * noise)
    return values * np.maximum(together, alone)


def floored(matrix: Floats, least: float) -> Floats:
    values, vectors = exact.eigh(matrix)
    return exact.product(vectors * np.maximum(values, least), vectors.T)


def denoised(seen: Floats, expected: Floats, noise: float) -> Floats:
    """Keeps what stands out of the noise in `seen - expected`.

    Noise alone gives eigenvalues up to noise * sqrt(2 * size). Those beyond lose the noise's push,
    and those within lose the share of their variance that is noise.
    """
    values, vectors = exact.eigh(seen - expected)
    size = len(values)
    outstanding = np.sqrt(np.maximum(values * values - 2 * size * noise * noise, 0))
    from_noise = (size + 1) / 2 * noise * noise
    bulk = float(exact.mean(np.minimum(values * values, 4 * from_noise)))
    share = max(0.25, 1 - from_noise / max(bulk, from_noise))
    kept = np.sign(values) * np.maximum(outstanding, share * np.abs(values))
    return expected + exact.product(vectors * kept, vectors.T)


def whitener(gram: Floats) -> tuple[Floats, Floats]:
    """W with W' gram W = I, and its inverse."""
    scale = 1 / np.sqrt(gram.diagonal())
    values, vectors = exact.eigh(gram * scale * scale[:, None])
    roots = np.sqrt(np.maximum(values, 1e-14))
    return scale[:, None] * vectors / roots, (vectors * roots).T / scale
