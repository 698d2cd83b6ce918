"""The sealed sum alone, beside OpenFHE and Flower's SecAgg+.

python benchmarks/sealing.py openfhe    # with the ckks extra
python benchmarks/sealing.py flower     # with the flower extra
"""

import os
import statistics
import sys
import time
import tracemalloc
from collections.abc import Callable
from functools import partial

import numpy as np

from veilfit.sealing import fixed, masks, scheme_named

SITES = 5


def seconds(work: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


class Sites:
    def __init__(self, name: str) -> None:
        self.scheme = scheme_named(name, os.urandom(32))
        self.secrets, parts = zip(*(self.scheme.keygen(b"") for _ in range(SITES)), strict=True)
        self.key = self.scheme.join(parts)
        pair = {(i, j): os.urandom(32) for j in range(SITES) for i in range(j)}
        self.maskers = [
            masks.Masker([pair[i, j] for i in range(j)], [pair[j, k] for k in range(j + 1, SITES)])
            for j in range(SITES)
        ]

    def seal(self, site: int, values: np.ndarray) -> bytes:
        return self.scheme.seal(self.key, self.maskers[site].mask(fixed.encode(values), b""))

    def total(self, vectors: np.ndarray) -> np.ndarray:
        count = vectors.shape[1] + 1
        total, challenge = self.scheme.add([self.seal(*v) for v in enumerate(vectors)], count)
        shares = [self.scheme.answer(key, challenge, count) for key in self.secrets if challenge]
        return fixed.decode(masks.unmasked(self.scheme.open(total, shares)))


def beside_openfhe() -> None:
    import openfhe

    # OpenFHE's defaults, at depth 1.
    parameters = openfhe.CCParamsCKKSRNS()
    parameters.SetMultiplicativeDepth(1)
    parameters.SetBatchSize(8192)
    context = openfhe.GenCryptoContext(parameters)
    context.Enable(openfhe.PKE)
    key, values = context.KeyGen().publicKey, np.random.default_rng(0).normal(size=8192)

    def encrypt() -> bytes:
        sealed = context.Encrypt(key, context.MakeCKKSPackedPlaintext(values.tolist()))
        return openfhe.Serialize(sealed, openfhe.BINARY)

    sites = Sites("threshold")
    # The check slot takes one of a block's 8,192, so the last value starts a second block.
    counts = 8191, 8192
    jobs = [encrypt, *(partial(sites.seal, 0, values[:count]) for count in counts)]
    # They take turns, so that a slow spell of the machine hits them all.
    peer, *times = np.median([[seconds(job, 5) for job in jobs] for _ in range(50)], axis=0)
    print(f"OpenFHE: {1000 * peer:.1f} ms to encode, encrypt and serialise 8,192 values")
    for count, ours in zip(counts, times, strict=True):
        print(f"veilfit, {count:,} values: {1000 * ours:.1f} ms, {ours / peer:.2f} of its time")


def secagg_total(vectors: np.ndarray) -> np.ndarray:
    """The arithmetic of Flower's SecAgg+ client and server, at its default ranges."""
    from flwr.common.secure_aggregation.quantization import dequantize, quantize
    from flwr.common.secure_aggregation.secaggplus_utils import pseudo_rand_gen

    clip, levels, modulus = 8.0, 1 << 22, 1 << 32

    def mask(*owners: int) -> np.ndarray:
        return pseudo_rand_gen(bytes(owners).ljust(32), modulus, [vectors.shape[1:]])[0]

    total = 0
    for site, values in enumerate(vectors):
        masked = quantize([values], clip, levels)[0] + mask(site)
        for other in set(range(SITES)) - {site}:
            masked += np.sign(site - other) * mask(*sorted([site, other]))
        total += masked % modulus
    total = (total - sum(map(mask, range(SITES)))) % modulus
    return dequantize([total], clip, levels)[0] - (SITES - 1) * clip


def beside_flower() -> None:
    vectors = np.random.default_rng(0).normal(size=(SITES, 1_000_000))
    adders = {"Flower SecAgg+": secagg_total}
    adders |= {f"veilfit, {name}": Sites(name).total for name in ("masks", "threshold")}
    peer = None
    for name, add in adders.items():
        taken = seconds(lambda add=add: add(vectors), 3)
        peer = peer or taken
        peaks = []
        for length in (100_000, 1_000_000):
            tracemalloc.start()
            error = np.abs(add(vectors[:, :length]) - vectors[:, :length].sum(axis=0)).max()
            peaks.append(tracemalloc.get_traced_memory()[1] / 1e6)
            tracemalloc.stop()
        print(
            f"{name}: {taken:.2f} s, {taken / peer:.2f} of Flower's; largest error {error:.0e}; "
            f"peak {peaks[1]:.0f} MB, and {peaks[0]:.0f} MB at a tenth of the length"
        )


if __name__ == "__main__":
    {"openfhe": beside_openfhe, "flower": beside_flower}[sys.argv[1]]()
