"""The versions that two parties compare when they derive different things."""

import platform

import numpy as np

import veilfit
from veilfit.common.text import printable

OWN = f"veilfit {veilfit.__version__}, Python {platform.python_version()}, NumPy {np.__version__}"


def likely_cause(theirs: str, whose: str) -> str:
    """A lead never sends a second message for a round, so only a site can be mended."""
    if theirs == OWN:
        return (
            f"The versions are the same ({OWN}), so one installation is altered or faulty. If it "
            "is the site's, install veilfit anew there, and the study goes on. If it is the "
            "lead's, the lead mends it and makes a new study with `veilfit study amend`."
        )
    return (
        f"The versions differ, which is the likely cause: {whose} runs {printable(theirs[:100])}, "
        f"and this machine {OWN}. Once the site runs the lead's, the study goes on."
    )
