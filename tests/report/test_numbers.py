import math
import random
import re

import pytest

from veilfit.display import numbers


@pytest.mark.parametrize(
    ("ratios", "shown"),
    [
        ((1.2345, 1.051, 1.4449), "1.23 (1.05 to 1.44)"),
        ((1.0004, 1.0001, 1.0007), "1.0004 (1.0001 to 1.0007)"),
        ((0.0042, 0.0011, 0.016), "0.0042 (0.0011 to 0.0160)"),
        ((3e7, 1e-30, 1e45), "3.00e+07 (1.0e-30 to 1.00e+45)"),
        ((1.004,), "1.004"),
    ],
)
def test_a_ratio_has_two_decimals_unless_it_needs_more(ratios, shown):
    assert numbers.ratio(*map(math.log, ratios)) == shown


def test_a_separated_term_overflows_no_format():
    assert numbers.ratio(20, -9000, 9040).endswith("(0.00 to Inf)")


def test_small_things_do_not_round_to_nothing():
    assert [numbers.p_value(p) for p in (0, 0.00099, 0.001, 1)] == [
        "<0.001",
        "<0.001",
        "0.001",
        ">0.999",
    ]
    assert [numbers.percent(x) for x in (0, 0.01, 99.99, 100)] == [
        "0.0%",
        "<0.1%",
        ">99.9%",
        "100.0%",
    ]
    assert (numbers.fixed(-0.001, 2), numbers.count(-0.2)) == ("0.00", "0")


def test_epsilon_never_rounds_down():
    assert [numbers.epsilon(e) for e in (1.0, 0.9999999999, 1.4201, 0.1)] == [
        "1",
        "1",
        "1.43",
        "0.1",
    ]


def test_an_interval_reads_back_to_within_a_tenth_of_its_width():
    rng = random.Random(0)
    for _ in range(3000):
        unit = 10 ** rng.uniform(-12, 12)
        middle, half = unit * rng.gauss(0, 1), unit * 10 ** rng.uniform(-5, 1)
        values = middle, middle - half, middle + half
        shown = re.split(r" \(| to ", numbers.interval(*values).rstrip(")").replace(",", ""))
        assert list(map(float, shown)) == pytest.approx(values, abs=half / 5, rel=0)
