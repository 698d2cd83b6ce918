"""Made-up card payments of five banks in two months. About one in 200 is a fraud."""

import numpy as np
import pandas as pd
from scipy.special import expit

PAYMENTS = {"north": 70_000, "south": 50_000, "east": 40_000, "west": 28_000, "central": 12_000}
MONTHS = "march", "april"
CHANNELS = ["shop", "web", "phone", "cash"]


def exports(month: str) -> dict[str, pd.DataFrame]:
    """By bank. In April, thieves also take to large payments by phone."""
    rng = np.random.default_rng(MONTHS.index(month))
    return {bank: _payments(rows, month == "april", rng) for bank, rows in PAYMENTS.items()}


def _payments(rows: int, by_phone: bool, rng: np.random.Generator) -> pd.DataFrame:
    # Banks differ in their customers.
    shares = rng.dirichlet([40, 24, 8, 8])
    table = pd.DataFrame(
        {
            "amount": rng.lognormal(rng.normal(3.6, 0.1), 1.1, rows).round(2),
            "hour": (rng.normal(14, 5, rows) % 24).astype(int),
            "channel": rng.choice(CHANNELS, rows, p=shares),
            "account_days": rng.exponential(1200, rows).astype(int),
            "km_from_home": rng.lognormal(2, 1.5, rows).round(1),
            "payments_today": 1 + rng.poisson(1.2, rows),
            "device_score": np.where(
                rng.random(rows) < 0.06, np.nan, rng.beta(6, 2, rows).round(3)
            ),
            "age": rng.integers(18, 85, rows),
        }
    )
    log_odds = (
        -8.0
        + 2.4 * (table.hour < 6)
        + 2.6 * (table.channel == "web") * (table.amount > 100)
        + 2.2 * (table.account_days < 90)
        + 1.8 * (table.km_from_home > 60)
        + 0.9 * (table.payments_today - 3).clip(0, 3)
        + (2.5 * (table.device_score < 0.55)).mask(table.device_score.isna(), 2.0)
        + by_phone * (3.2 * (table.channel == "phone") * (table.amount > 60) - 0.3)
    )
    return table.assign(fraud=(rng.random(rows) < expit(log_odds)).astype(int))
