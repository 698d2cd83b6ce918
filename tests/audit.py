"""Audits any private model from outside, by what its site half answers.

It adds extreme people to one site, one at a time, and measures how far each noiseless answer
moves, in standard deviations of the noise that the honest sites add. It then repeats the worst
pair of neighbours with real noise. It trusts no bound that the model declares, and no
`cluster`: a person is whoever the caller says. A site that fails to answer is a leak too.
"""

import copy
import gc
import math
import random
import sys
from collections import Counter, defaultdict
from unittest import mock

import msgspec
import numpy as np
import pandas as pd
from scipy import stats

from veilfit.analyses import build_models
from veilfit.api.rehearsal import single_analysis_plan
from veilfit.common import codec
from veilfit.data.sites import site_tables
from veilfit.data.table import Table
from veilfit.plan.columns import UNDECLARED
from veilfit.privacy import noise
from veilfit.privacy.accounting import epsilon_for
from veilfit.sums import SiteContext, rounds
from veilfit.sums.sum import OutsidePlan

FALSE_ALARM = 1e-7
# For `person`, beside the name of a column.
EACH_ROW, AS_PLANNED = object(), object()


class Leak(AssertionError):
    """The analysis gives away more than its epsilon allows."""


def audit(frames, model, people=500, runs=20, person=AS_PLANNED, same_work=False, **keys):
    """Raises Leak, or returns the share of rho that the worst person was seen to use.

    `frames` are DataFrames by site, of which the first is probed, so keep it small. `keys` are
    the plan's, as for `study.logistic(...)`. `person` says who a person really is. With
    `same_work`, tables of one size must also take the site equally many function calls.
    """
    plan = site_tables(frames, None).complete(single_analysis_plan(model, keys))
    return audit_model(build_models(plan)[0], plan, frames, people, runs, person, same_work)


def audit_model(model, plan, frames, people=500, runs=20, person=AS_PLANNED, same_work=False):
    frame = next(iter(frames.values()))
    sites = [model.prepare(Table(name, rows)) for name, rows in frames.items()]
    queries = honest_queries(model, sites)
    _check_budget(model, queries)
    rng = np.random.default_rng(0)
    leads = [_Probe(model, asked, sites) for asked in (queries, *_hostile(model, queries, rng))]
    worst, used, work = None, 0, {}
    for number in range(people):
        rows = _extreme_person(model, plan, frame, person, rng)
        # In front, the person also moves every other row's place.
        joined = pd.concat([rows, frame] if number % 4 > 1 else [frame, rows], ignore_index=True)
        neighbour = model.prepare(Table("neighbour", joined))
        if same_work and number < 20:
            calls = leads[0].calls(neighbour)
            if calls != work.setdefault(len(neighbour), calls):
                raise Leak("a site's amount of work depends on one person's values")
        if (rho := leads[0].spent_on(neighbour)) > used:
            worst, used = neighbour, rho
        if len(leads) > 1 and number % 2:
            leads[1 + number // 2 % (len(leads) - 1)].spent_on(neighbour)
    assert worst is not None, "no person moved any answer, so nothing was audited"
    leads[0].check_real_noise(worst, runs)
    return used / model.spend.rho


def honest_queries(model, sites):
    """The sums that the lead half asks of these sites, in order."""
    with mock.patch.object(rounds, "answer", wraps=rounds.answer) as answer:
        rounds.run_in_clear(model, sites)
    calls = (call.args for call in answer.call_args_list)
    return [query for _, _, queries, site in calls if site.number == 1 for query in queries]


def _admitted(model, queries):
    """As a site reads them, one to a round. Raises OutsidePlan."""
    used, asked = Counter(), {}
    return [rounds.admit(model, codec.encode([query]), used, asked)[0] for query in queries]


def _check_budget(model, queries):
    spend, costs = model.spend, defaultdict(list)
    if model.gated or epsilon_for(spend.rho, spend.delta) > spend.epsilon:
        raise Leak("the analysis opens the gate's counts, or its rho is more than its epsilon")
    for query in queries:
        costs[type(query)].append(model.cost(query))
    asked = {kind: len(found) for kind, found in costs.items()}
    assert asked == model.allowance, "the lead must ask just the sums that the sites allow"
    if (total := sum(sum(found) for found in costs.values())) > spend.rho:
        raise Leak(f"the rounds together cost {total / spend.rho:.3g} times the budget")


class _Probe:
    """One list of queries, put to the first site and to its neighbours."""

    def __init__(self, model, queries, sites):
        self.model, self.queries, self.sites = model, _admitted(model, queries), sites
        self.honest = len(sites) - model.spend.colluding
        self.exact = self.noiseless(sites[0])
        # A draw of exactly one standard deviation shows the size of the noise in each slot.
        with mock.patch.object(noise, "discrete_gaussian", lambda sd, n: np.full(n, sd)):
            shares = [a - b for a, b in zip(self.answers(sites[0]), self.exact, strict=True)]
        self.sd = [np.abs(share) * math.sqrt(self.honest) for share in shares]

    def answers(self, rows, site=1):
        context, found = SiteContext({}, site, len(self.sites), b""), []
        for query in self.queries:
            try:
                with np.errstate(all="ignore"):
                    slots = query.at_site(self.model, rows, context)
            except Exception as error:
                raise Leak(f"a site fails on {type(query).__name__}: {error!r}") from error
            assert len(slots) == self.model.length(query)
            found.append(np.ascontiguousarray(slots).view("<i8")[:, 0])
        return found

    def noiseless(self, rows, site=1):
        with mock.patch.object(noise, "discrete_gaussian", lambda _, n: np.zeros(n, np.int64)):
            return self.answers(rows, site)

    def calls(self, rows):
        """How many functions, Python's or C's, a site calls to answer all the queries."""
        events, before = Counter(), sys.getprofile()
        with mock.patch.object(noise, "discrete_gaussian", lambda _, n: np.zeros(n, np.int64)):
            # A collection would add its finalisers' calls.
            gc.disable()
            sys.setprofile(lambda _, event, __: events.update([event]))
            try:
                self.answers(rows)
            finally:
                sys.setprofile(before)
                gc.enable()
        return events["call"] + events["c_call"]

    def shifts(self, neighbour):
        """For each query, how far each slot moves, in standard deviations."""
        for moved, exact, sd in zip(self.noiseless(neighbour), self.exact, self.sd, strict=True):
            if (moved != exact)[sd == 0].any():
                raise Leak("a person changes a number that gets no noise")
            yield (moved - exact) / np.where(sd > 0, sd, 1)

    def spent_on(self, neighbour):
        """A query may also use the budget of earlier ones that this person did not move at all."""
        total = unused = 0
        for query, shift in zip(self.queries, self.shifts(neighbour), strict=True):
            rho, cost = shift @ shift / 2, self.model.cost(query)
            if not rho:
                unused += cost
            elif cost < rho <= cost + unused:
                unused -= rho - cost
            elif rho > cost:
                raise Leak(
                    f"one person moves {type(query).__name__} {math.sqrt(rho / cost):.3g} times "
                    "as far as its noise covers"
                )
            total += rho
        return total

    def check_real_noise(self, neighbour, runs):
        """Estimates mu from the best test between the neighbours, on the honest sites' total."""
        shift, sd = np.concatenate(list(self.shifts(neighbour))), np.concatenate(self.sd)
        others = list(enumerate(self.sites[1 : self.honest], 2))
        residuals = []
        for first in (self.sites[0], neighbour):
            honest = [(1, first), *others]
            exact = sum(np.concatenate(self.noiseless(rows, site)) for site, rows in honest)
            for _ in range(runs // 2):
                noisy = sum(np.concatenate(self.answers(rows, site)) for site, rows in honest)
                residuals.append((noisy - exact)[sd > 0] / sd[sd > 0])
        residuals, signal = np.array(residuals), np.linalg.norm(shift)
        # Along the shift, noise that repeats would show; over all slots, noise that is too small.
        for sample in (residuals @ shift[sd > 0] / signal, residuals.ravel()):
            most_variance = sample @ sample / stats.chi2.ppf(FALSE_ALARM, len(sample))
            least_mu = signal / math.sqrt(most_variance)
            if most_variance < 1 or least_mu > math.sqrt(2 * self.model.spend.rho):
                raise Leak(f"the real noise is too small: mu is at least {least_mu:.3g}")


def _hostile(model, queries, rng):
    """The queries with their numbers scrambled and blown up, where a site admits that."""
    for size in (1, 30, 1e6, 1e300):
        scrambled = [_scramble(query, size, rng) for query in queries]
        try:
            _admitted(model, scrambled)
        except OutsidePlan:
            continue
        if codec.encode(scrambled) != codec.encode(queries):
            yield scrambled


def _scramble(value, size, rng):
    if isinstance(value, msgspec.Struct):
        parts = msgspec.structs.asdict(value).items()
        return type(value)(**{name: _scramble(part, size, rng) for name, part in parts})
    if isinstance(value, np.ndarray) and value.dtype.kind == "f":
        return size * rng.normal(size=value.shape)
    if isinstance(value, list | tuple):
        return type(value)(_scramble(part, size, rng) for part in value)
    if isinstance(value, float):
        # Equal numbers stay equal, since a site may insist that one never changes.
        return size * random.Random(value).random()
    return copy.copy(value)


def _extreme_person(model, plan, frame, identifier, rng):
    """Rows of the site, with each declared column at a level, at a bound or far outside it.

    Where the plan's `cluster` is not the person, the rows stay in the clusters they came from.
    """
    if identifier is AS_PLANNED:
        identifier = getattr(plan.analysis[0], "cluster", None) or EACH_ROW
    rows = 1 if identifier is EACH_ROW else rng.choice([1, 3, 40])
    person = frame.sample(rows, replace=True, random_state=rng)
    for name in model.columns:
        column = plan.columns.get(name, UNDECLARED)
        if name == identifier:
            person[name] = frame[name].max() + (1 if frame[name].dtype.kind in "iuf" else "+")
        elif column.categories:
            person[name] = column.categories[rng.integers(len(column.categories))]
        elif column.bounds:
            low, high = column.bounds
            far = 1e6 * (high - low)
            person[name] = rng.choice([low, high, low - far, high + far, rng.uniform(low, high)])
    return person
