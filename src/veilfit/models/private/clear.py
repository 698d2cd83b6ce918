"""Both halves of a private model in one process, with real noise and nothing sealed.

It gives what a study would, far faster, so it serves where a fit is repeated on simulated rows.
"""

from collections.abc import Sequence, Sized
from typing import Any

import numpy as np

from veilfit.models.base import Desk, Entry, Model, Query
from veilfit.sums import fixed


def run_in_clear(model: Model[Any], sites: Sequence[Sized]) -> tuple[Entry, list[Query]]:
    """The entry, and the queries that led to it. `sites` are as `model.prepare` gives them."""
    desks = [Desk({}, site, len(sites), b"") for site in range(1, len(sites) + 1)]
    lead, total = model.lead(None, len(sites)), None
    queries: list[Query] = []
    while True:
        try:
            query = lead.send(total)
        except StopIteration as stop:
            return stop.value, queries
        queries.append(query)
        with np.errstate(all="ignore"):
            pairs = zip(sites, desks, strict=True)
            total = fixed.total([model.answer(rows, query, desk) for rows, desk in pairs])
