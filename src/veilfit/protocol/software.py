"""The versions that two parties compare when they derive different things."""

import platform

import numpy as np

import veilfit
from veilfit.common.text import printable

OWN = f"veilfit {veilfit.__version__}, Python {platform.python_version()}, NumPy {np.__version__}"


def likely_cause(theirs: str, whose: str) -> str:
    if theirs == OWN:
        return (
            f"The versions are the same ({OWN}), so one installation is altered or faulty. "
            "Install veilfit anew, and the study goes on; if it does not, end it."
        )
    return (
        f"The versions differ, which is the likely cause: {whose} runs {printable(theirs[:100])}, "
        f"and this machine {OWN}. Once they agree, the study goes on."
    )
