"""The FFT path beside the textbook scheme in python-flint, fed the same random draws."""

import numpy as np
import pytest
from flint import fmpz_poly

from veilfit.sealing import fixed, masks, ring, threshold

N, Q = 8192, 2**208
SHIFTS = (0, 16, 48, 80, 112, 144, 176)


def integers(limbs):
    return sum(limb.astype(object) << shift for limb, shift in zip(limbs, SHIFTS, strict=False))


def read(data):
    return integers(ring.total(data))


def times(left, right):
    terms = (fmpz_poly([int(c) for c in left]) * fmpz_poly([int(c) for c in right])).coeffs()
    full = np.array([*map(int, terms), *[0] * (2 * N - len(terms))], object)
    return full[:N] - full[N:]


@pytest.fixture
def draws(monkeypatch):
    drawn = []
    for sampler in (threshold.ternary, threshold.error, threshold.flooding):

        def record(*arguments, sample=sampler):
            drawn.append(sample(*arguments))
            return drawn[-1].copy()

        monkeypatch.setattr(threshold, sampler.__name__, record)
    return drawn


def test_keys_ciphertexts_and_shares_match_flint(draws):
    scheme = threshold.Threshold(b"s" * 32)
    a = read(masks.expand(scheme.seed, N * 26))
    pairs, secrets = [], []
    for _ in range(3):
        pairs.append(scheme.keygen(b""))
        s, e = draws[-2:]
        assert (read(pairs[-1][1]) == (e - times(a, s)) % Q).all()
        secrets.append(s)
    key = scheme.join([part for _, part in pairs])
    assert (read(key) == sum(read(part) for _, part in pairs) % Q).all()

    slots = fixed.noise(N)
    y = np.array([int.from_bytes(slot.tobytes(), "little") for slot in slots], object)
    sealed = scheme.seal(key, slots)
    u, e0, e1 = draws[-3:]
    first, second = read(sealed[: N * 26]), read(sealed[N * 26 :])
    assert (first == (times(read(key), u) + e0 + (y << 80)) % Q).all()
    assert (second == (times(a, u) + e1) % Q).all()

    total, challenge = scheme.add([sealed], N)
    shares = []
    for (secret, _), s in zip(pairs, secrets, strict=True):
        shares.append(scheme.answer(secret, challenge, N))
        assert (read(shares[-1]) == (times(second, s) + integers(draws[-1])) % Q).all()
    assert ((first + sum(map(read, shares)) + 2**79) % Q >> 80 == y).all()
    assert (scheme.open(total, shares) == slots).all()


@pytest.mark.parametrize("signs", ["ones", "alternating", "random"])
@pytest.mark.parametrize("count", [1, 4, 5, N])
def test_the_largest_products_round_with_a_wide_margin(signs, count, monkeypatch):
    ternary = {"ones": np.ones(N, int), "alternating": (-1) ** np.arange(N)}.get(signs)
    ternary = threshold.ternary() if ternary is None else ternary
    errors, rint = [], np.rint

    def measured(parts, out):
        errors.append(np.abs(parts - rint(parts)).max())
        return rint(parts, out=out)

    monkeypatch.setattr(np, "rint", measured)
    largest = ring.total(b"\xff" * 26 * N)
    product = ring.multiply(ring.spectrum(largest), ring.spectrum(ternary), count)
    assert (integers(product) == times(integers(largest), ternary)[:count]).all()
    assert errors[0] < 0.1


def test_the_samplers_have_their_stated_distributions():
    secrets = np.concatenate([threshold.ternary() for _ in range(30)])
    assert np.bincount(secrets + 1) / len(secrets) == pytest.approx([1 / 3] * 3, abs=0.007)
    errors = threshold.error(400_000)
    assert (errors.mean(), errors.var()) == pytest.approx((0, 10.5), abs=0.2)
    assert abs(np.corrcoef(errors[1:], errors[:-1])[0, 1]) < 0.012
    flood = (integers(threshold.flooding(50_000)) / 2**68).astype(float)
    assert -1 <= flood.min() < -0.99 and 0.99 < flood.max() <= 1
    assert flood.var() == pytest.approx(1 / 3, abs=0.01)
