"""From a refit to its part of the result. Nothing here decides a query."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from veilfit.analyses.regression import inference
from veilfit.analyses.regression.estimable import are_estimable
from veilfit.analyses.regression.result import ArmSize, RegressionResult, Subgroups
from veilfit.analyses.regression.subgroups import cells
from veilfit.analyses.regression.subgroups.refit import Refit
from veilfit.analyses.regression.subgroups.sums import ArmCounts
from veilfit.analyses.regression.write_up import WriteUp
from veilfit.common.arrays import Bools, Floats, Ints
from veilfit.common.errors import listing
from veilfit.display.result import UNSET, Estimate, Test, known
from veilfit.privacy.merging import is_small

# The only arm of an exposure that is a measurement.
ALL = "all"


@dataclass(frozen=True)
class Refitted:
    refit: Refit
    # Before merging, by level and arm. The last level is the missing one.
    people: Ints
    into: Ints
    tallies: ArmCounts.Total
    # The cells whose outcome is at its limit, so that they have no finite coefficient.
    silent: Bools
    fitted: WriteUp

    @cached_property
    def groups(self) -> dict[str, int]:
        """The name of each level or merged level that has rows, and its place."""
        members = self.members
        return {" or ".join(members[place]): place for place in members}

    @cached_property
    def members(self) -> dict[int, list[str]]:
        found: dict[int, list[str]] = {}
        for level in np.flatnonzero(self.people[:-1].any(axis=1)):
            found.setdefault(int(self.into[level]), []).append(self.refit.levels[level])
        return found

    @cached_property
    def arms(self) -> dict[str, int]:
        """Those that the main fit has."""
        refit = self.refit
        if self.people.shape[1] == 1:
            return {ALL: 0}
        names = refit.arms.levels if refit.arms else refit.exposure.levels
        return {names[arm]: int(arm) for arm in np.flatnonzero(self.people.any(axis=0))}


def write_up(own: Refitted, main: RegressionResult) -> Subgroups:
    """Adds its warnings to those of the `main` result."""
    terms, along, usable = _contrasts(own)
    estimates, covariance = _estimates(own.fitted, along, usable)
    errors = np.sqrt(covariance.diagonal().clip(0))
    table = iter(inference.wald_table(estimates, errors, own.fitted.result.t_df))
    merged = next((levels for levels in own.members.values() if levels[1:]), [])
    by_term = {
        term: {name: next(table) for name in own.groups} | {name: Estimate() for name in merged}
        for term in own.refit.family.coefficient_names(terms)
    }
    known_effects = ~np.isnan(estimates).reshape(len(by_term), -1)
    found = Subgroups(
        next(iter(by_term.values())) if len(by_term) == 1 else {},
        _interaction(own.fitted, estimates, covariance, known_effects),
        by_term,
        _sizes(own, main),
        merged,
    )
    main.arms = main.arms or _overall_sizes(own, main)
    main.warnings += _warnings(own, merged, known_effects)
    return found


def _contrasts(own: Refitted) -> tuple[list[str], Floats, Bools]:
    """By comparison of arms and then by level: weights for the terms, and whether it has rows."""
    refit, model, exposure = own.refit, own.refit.model, own.refit.exposure
    reference, *others = own.arms.values()
    pairs = [(arm, reference) for arm in others] if exposure.levels else [(-1, 0)]
    informative = (own.tallies.rows[:-1] > 0) & ~own.silent
    along, usable = np.zeros((len(pairs), len(own.groups), len(model.names))), []
    for index, (arm, reference) in enumerate(pairs):
        for place, level in enumerate(own.groups.values()):
            usable.append(informative[level, arm] and informative[level, reference])
            for column, parts in enumerate(model.layout.parts, model.intercept):
                pieces = dict(parts)
                if refit.exposure_position in pieces and pieces.get(refit.position, level) == level:
                    piece = pieces[refit.exposure_position]
                    change = (piece == arm) - (piece == reference) if exposure.levels else 1
                    along[index, place, column] = change
    terms = [exposure.name] * len(pairs)
    if exposure.kind == "factor":
        terms = [f"{exposure.name}[{exposure.levels[arm]}]" for arm, _ in pairs]
    return terms, along.reshape(-1, len(model.names)), np.array(usable, bool)


def _estimates(fitted: WriteUp, along: Floats, usable: Bools) -> tuple[Floats, Floats]:
    """For each linear predictor in turn. Whatever is withheld is NaN."""
    fit, predictors = fitted.fit, fitted.family.predictors
    scale = np.ones(along.shape[1])
    scale[fitted.fitted.terms] = fitted.fitted.scale
    along = along * fit.basis.unit / scale
    usable = np.tile(usable & are_estimable(fitted, along) & fit.solution.at_optimum, predictors)
    along = np.kron(np.eye(predictors), along[:, fit.basis.terms]).astype(np.float64)
    along = np.pad(along, [(0, 0), (0, len(fitted.family.extras))])
    if fit.solution.flattening is not None:
        usable &= np.einsum("ij,jk,ik->i", along, fit.solution.flattening, along) <= 0
    covariance = np.full((len(along), len(along)), np.nan)
    if fit.covariance is not None:
        both = np.ix_(usable, usable)
        covariance[both] = (along @ fit.covariance @ along.T)[both]
    return np.where(usable, along @ fit.theta, np.nan), covariance


def _interaction(
    fitted: WriteUp, estimates: Floats, covariance: Floats, known_effects: Bools
) -> Test | None:
    """Wald's test that each effect is the same in all the levels in which it is known."""
    places = np.arange(len(estimates)).reshape(known_effects.shape)
    kept = [own[is_known] for own, is_known in zip(places, known_effects, strict=True)]
    if not (pairs := [(other, own[0]) for own in kept for other in own[1:]]):
        return None
    later, first = np.array(pairs).T
    gaps = covariance[later] - covariance[first]
    df = fitted.clusters and fitted.clusters - 1
    differences = estimates[later] - estimates[first]
    return inference.wald_test(differences, gaps[:, later] - gaps[:, first], df)


def _has_events(own: Refitted, main: RegressionResult) -> bool:
    """Not where rows hold shares or weighted counts."""
    return len(own.tallies.events) > 0 and known(main.events) is not None and not main.trials


def _overall_sizes(own: Refitted, main: RegressionResult) -> dict[str, ArmSize] | None:
    """None unless every row was counted. One arm's small count withholds all arms' events."""
    tallies, least = own.tallies, own.refit.min_cell
    if is_small(own.people[-1], least).any():
        return None
    rows, events = tallies.rows.sum(axis=0), np.rint(tallies.events.sum(axis=0))
    if not _has_events(own, main):
        return {arm: ArmSize(int(rows[place])) for arm, place in own.arms.items()}
    # With clusters, one person may be in several levels.
    join = np.max if own.fitted.clusters else np.sum
    sides = [side for side in (tallies.people_with, tallies.people_without) if len(side)]
    hidden = any(is_small(join(side, axis=0), least).any() for side in sides)
    return {
        arm: ArmSize(int(rows[i]), None if hidden else int(events[i]), bool(0 < events[i] < least))
        for arm, i in own.arms.items()
    }


def _sizes(own: Refitted, main: RegressionResult) -> dict[str, dict[str, ArmSize]]:
    tallies, least, places = own.tallies, own.refit.min_cell, list(own.groups.values())
    few_missing = is_small(own.people[-1], least)
    # Then the rows that miss the column were not counted, and any of their counts may be small.
    uncounted = (own.people[-1] > 0) & few_missing.any()

    def protected(counts: Ints, people: Ints) -> tuple[Bools, Bools]:
        few = is_small(people, least)
        return cells.withheld(counts[places], few[places], few[-1] | uncounted, least)

    rows = tallies.rows[places]
    hidden_rows, _ = cells.withheld(rows, np.zeros(rows.shape, bool), few_missing, least)
    if has_events := _has_events(own, main):
        events = np.rint(tallies.events).astype(np.int64)
        hidden, small = protected(events, tallies.people_with)
        if len(tallies.people_without):
            hidden |= protected(tallies.rows - events, tallies.people_without)[0]

    def size(row: int, arm: int) -> ArmSize:
        n = None if hidden_rows[row, arm] else int(rows[row, arm])
        if not has_events:
            return ArmSize(n, UNSET)
        shown = None if hidden[row, arm] else int(events[places[row], arm])
        return ArmSize(n, shown, bool(small[row, arm]))

    return {
        name: {arm: size(row, place) for arm, place in own.arms.items()}
        for row, name in enumerate(own.groups)
    }


def _warnings(own: Refitted, merged: list[str], known_effects: Bools) -> list[str]:
    column, found = own.refit.column, []
    if merged:
        found.append(
            f"The subgroups {listing(merged)} of {column} are merged, since fewer than min_cell = "
            f"{own.refit.min_cell} people are in an arm of at least one. The main fit less the "
            "others would show them."
        )
    if not own.fitted.fit.solution.at_optimum:
        return [*found, f"The refit for {column} has not converged. Raise max_iterations."]
    arms = list(own.arms.values())
    for (name, place), is_known in zip(own.groups.items(), known_effects.T, strict=True):
        if is_known.all():
            continue
        why = "it is aliased with other terms, or has no finite estimate"
        if not own.tallies.rows[place, arms].all():
            why = "an arm has no rows there"
        elif own.silent[place].any():
            none = not own.tallies.people_with[place][own.silent[place]].all()
            why = (
                f"{'an arm' if len(arms) > 1 else 'it'} has {'no' if none else 'only'} events there"
            )
        found.append(
            f"An effect in the subgroup {column} = {name} is withheld, and left out of the test of "
            f"interaction: {why}."
        )
    return found
