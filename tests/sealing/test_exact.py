"""Every scheme opens the bits that Python's integers give."""

from fractions import Fraction

import numpy as np
import pytest

from veilfit.sealing import fixed, masks, scheme_named

ENCRYPTING = ["threshold", pytest.param("ckks", marks=pytest.mark.ckks)]
TOP = np.nextafter(2.0**53, 0)
EDGES = [0, TOP, -TOP, 2.0**-64, -(2.0**-64), 2.0**-66, 1 - 2.0**-53, -1, 2**32, -(2**32) - 0.5]


def as_integers(slots):
    return [int.from_bytes(slot.tobytes(), "little", signed=True) for slot in slots]


def on_grid(value):
    return round(Fraction(value) * 2**64)


def maskers(sites):
    def key(low, high):
        return (low * 2048 + high).to_bytes(32, "big")

    return [
        masks.Masker([key(j, i) for j in range(i)], [key(i, j) for j in range(i + 1, sites)])
        for i in range(sites)
    ]


def sealed_sum(name, vectors, shares=slice(None)):
    scheme, count = scheme_named(name, bytes(32)), len(vectors[0]) + 1
    proposal = scheme.propose()
    secrets, parts = zip(*(scheme.keygen(proposal) for _ in vectors), strict=True)
    key = scheme.join(parts)
    pairs = zip(maskers(len(vectors)), vectors, strict=True)
    total, challenge = scheme.add([scheme.seal(key, m.mask(v, b"c")) for m, v in pairs], count)
    answers = [scheme.answer(secret, challenge, count) for secret in secrets if challenge]
    return masks.unmasked(scheme.open(total, answers[shares]))


def reals(rng, count):
    return rng.uniform(-1, 1, count) * 2.0 ** rng.integers(-70, 53, count)


@pytest.mark.parametrize(
    ("scheme", "sites"),
    [(scheme, sites) for scheme in ("masks", "threshold") for sites in (3, 4, 33)]
    + [pytest.param(scheme, 1024, marks=pytest.mark.slow) for scheme in ("masks", "threshold")]
    + [pytest.param("ckks", sites, marks=pytest.mark.ckks) for sites in (3, 33, 1024)],
)
def test_totals_equal_integer_addition(scheme, sites):
    rng = np.random.default_rng(sites)
    values = np.array([[*EDGES, *reals(rng, 40)] for _ in range(sites)])
    opened = sealed_sum(scheme, [fixed.encode(row) for row in values])
    assert as_integers(opened) == [sum(map(on_grid, column)) for column in values.T]


@pytest.mark.parametrize("scheme", ENCRYPTING)
@pytest.mark.parametrize("count", [1, 4095, 4096, 8191, 8192, 20000])
def test_vectors_of_any_length_survive_encryption(scheme, count):
    vectors = [fixed.noise(count) for _ in range(3)]
    assert (sealed_sum(scheme, vectors) == fixed.total(vectors)).all()


@pytest.mark.parametrize("scheme", ENCRYPTING)
def test_a_withheld_share_opens_nothing(scheme):
    assert sealed_sum(scheme, [fixed.encode([1.0])] * 3, shares=slice(1, None)) is None


def test_decoding_gives_back_what_lies_on_the_grid():
    values = np.array([*EDGES, *reals(np.random.default_rng(1), 20_000)])
    assert fixed.decode(fixed.encode(values)).tolist() == [on_grid(v) / 2**64 for v in values]


@pytest.mark.parametrize("value", [2.0**53, -(2.0**53), np.inf, -np.inf, np.nan, 1e300])
def test_a_value_out_of_range_is_refused(value):
    with pytest.raises(fixed.OutOfRange):
        fixed.encode([1.0, value])


def test_wide_integers_carry_between_slots():
    rng = np.random.default_rng(2)
    rows = [
        [int.from_bytes(rng.bytes(40), "big", signed=True) for _ in range(9)] for _ in range(50)
    ]
    total = fixed.total([fixed.encode_wide(row, 3) for row in rows])
    assert fixed.decode_wide(total, 3) == [sum(column) for column in zip(*rows, strict=True)]
    with pytest.raises(fixed.OutOfRange):
        fixed.encode_wide([2**335], 3)
