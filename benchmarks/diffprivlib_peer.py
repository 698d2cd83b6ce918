"""diffprivlib's logistic regression on the cohort of privacy.py, with a trusted curator.

Run it in an environment of its own, with diffprivlib, "scikit-learn<1.6" and pandas. Its guarantee
is pure epsilon. It gets its best of several settings, which no real study could choose so.
"""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd
from diffprivlib.models import LogisticRegression as Private
from sklearn.linear_model import LogisticRegression as Exact

frame = pd.read_csv(Path(__file__).parent.parent / "tests" / "data" / "simulated-logistic.csv")
x, y = frame[["age", "bmi", "sex"]].to_numpy(), frame.y


def coefficients(model):
    return np.append(model.fit(x, y).intercept_, model.coef_)


exact = coefficients(Exact(penalty=None, tol=1e-10))
for epsilon in (0.5, 1, 2):
    errors = {}
    for norm, c in itertools.product((2, 3, 5.75), (0.1, 1)):
        fits = [coefficients(Private(epsilon=epsilon, data_norm=norm, C=c)) for _ in range(100)]
        errors[norm, c] = np.median(np.abs(fits - exact).max(axis=1))
    best = min(errors, key=errors.get)
    print(f"epsilon {epsilon}: {errors[best]:.3f} at data_norm, C = {best}")
    print(f"  with the data_norm that the bounds give: {errors[5.75, 1]:.3f}")
