"""What a mixed model's plan fixes, and what its gate counts besides a regression's."""

from dataclasses import replace
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np

from veilfit.analyses.regression.mixed.keys import MixedKeys
from veilfit.analyses.regression.mixed.structure import Structure
from veilfit.analyses.regression.model import Likelihood, Regression
from veilfit.analyses.regression.sample import Sample
from veilfit.common.arrays import Floats, Ints
from veilfit.common.errors import AnalysisRefused, PlanError, listing
from veilfit.data.design import Design, build_design
from veilfit.data.table import Table
from veilfit.plan.random_terms import SITE
from veilfit.plan.schema import Plan
from veilfit.privacy.merging import is_small
from veilfit.privacy.rules import GateCounts
from veilfit.sealing.fixed import Slots
from veilfit.sums import Counts
from veilfit.sums.fields import UNCOUNTED
from veilfit.sums.sum import length, pack, unpack

# A variance needs so many sites or groups.
LEAST_GROUPS = 5
MOST_TERMS = 200
_EVALUATIONS = 100


class Groups(NamedTuple):
    """At the gate. A count that the rules do not need is UNCOUNTED."""

    number: Annotated[int, Counts()]
    # The groups in which the outcome varies. Each site adds no more than the rule asks for.
    varying: Annotated[int, Counts()]
    # For a term that is constant within every site: the sites at which each of its columns is not
    # zero and, if these are all 0 or 1, the sites at which none is.
    sites_with: Annotated[Ints, Counts("site columns")]
    sites_without: Annotated[Ints, Counts("site terms")]


class MixedModel(Regression):
    keys: MixedKeys
    # The design's columns that vary only between sites. Each party finds them at the gate.
    between_sites: Ints

    def __init__(self, keys: MixedKeys, plan: Plan, likelihood: Likelihood) -> None:
        super().__init__(keys, plan, likelihood)
        self.structure = structure = Structure(self.layout)
        self.linear, self.nodes = keys.model == "linear", keys.quadrature or 1
        self.reml = self.linear and keys.reml is not False
        self.has_site_effect = SITE in structure.groups
        self._require_fittable()
        self.additive, self.usual_rounds = False, 8 if self.linear else 13
        self.max_iterations = keys.max_iterations or _EVALUATIONS
        for place, effect in enumerate(structure.effects):
            if effect.column is not None:
                name = self.slope_name(place)
                self.summaries[name] = lambda rows, name=name: rows.roles[name]  # type: ignore[misc]
                self.guarded += [name] * (effect.name not in self.names)
        self.sizes |= {"summaries": len(self.summaries), "guarded": len(self.guarded)}
        self.sizes |= {"effects": len(structure.effects), "variances": structure.size}
        self.sizes["site columns"] = self.width * self.has_site_effect
        self.sizes["site terms"] = len(self.layout.formula.terms) * self.has_site_effect

    def _require_fittable(self) -> None:
        structure = self.structure
        if not self.linear and structure.groups[1:]:
            raise PlanError(
                f"Only a linear model takes random effects for both site and {structure.column}. "
                "Keep one of the two."
            )
        if self.nodes > 1 and structure.effects[1:]:
            raise PlanError(
                f"quadrature integrates over one random effect, and the formula has "
                f"{len(structure.effects)}. Remove quadrature, for Laplace's approximation."
            )
        if self.width > MOST_TERMS:
            raise PlanError(f"A mixed model may have {MOST_TERMS} terms, not {self.width:,}.")

    def slope_name(self, place: int) -> str:
        effect = self.structure.effects[place]
        return f"random slope {effect.name} of {effect.group}"

    @property
    def most_evaluations(self) -> int:
        """Of the model without random effects, from which the fit starts."""
        return self.max_iterations + 1

    @property
    def refits_terms(self) -> bool:
        return False

    @property
    def may_be_robust(self) -> bool:
        return False

    @property
    def cautions(self) -> list[str]:
        found = [
            "The rules also count the groups, those whose outcome varies, and the sites that have "
            "each term which is constant within sites."
        ]
        if self.has_site_effect:
            found.append(
                "No site's effect is opened. But the totals weigh each site by its size, so with "
                "few sites whoever sees them can solve them for each site's size and its means of "
                "the outcome and the terms. These carry no name, but whoever knows your size can "
                "tell which are yours."
            )
        if column := self.structure.column:
            found.append(
                f"The totals weigh each {column} by its number of rows. Where that number takes "
                "few values, whoever sees them can solve them for sums over those that have each. "
                "So one whose number of rows nobody shares can show its means, without a name."
            )
        return found

    def check_roster(self, sites: int) -> None:
        if self.has_site_effect and sites < LEAST_GROUPS:
            raise PlanError(_too_few_sites(sites, "are on the roster"))

    def prepare(self, table: Table) -> Sample:
        rows = super().prepare(table)
        slopes, designs = {}, {}
        for place, effect in enumerate(self.structure.effects):
            if effect.column is not None:
                if effect.layout not in designs:
                    designs[effect.layout] = build_design(effect.layout, table)
                own = designs[effect.layout]
                usable = np.searchsorted(own.rows, rows.design.rows)
                slopes[self.slope_name(place)] = own.x[usable, effect.column]
        rows.design = replace(rows.design, roles=rows.design.roles | slopes)
        return rows

    def effect_columns(self, design: Design) -> Floats:
        """By effect, and then by row."""
        ones, places = np.ones(len(design)), range(len(self.structure.effects))
        return np.array([design.roles.get(self.slope_name(place), ones) for place in places])

    @property
    def _least_groups(self) -> int:
        return max(LEAST_GROUPS, self.rules.min_cell)

    @cached_property
    def _needs_varying_outcome(self) -> bool:
        """A count, or a share of several trials, says by itself how much its group differs."""
        binary = self.kind == "logistic" and not self.likelihood.weighted
        return bool(self.structure.column) and (self.linear or binary)

    def gate_counts(self, rows: Sample) -> Slots:
        return np.concatenate([super().gate_counts(rows), pack(Groups, self._groups(rows.design))])

    def _groups(self, design: Design) -> Groups:
        count, varying, y = UNCOUNTED, UNCOUNTED, design.responses["y"]
        if (person := design.person) is not None:
            count = int(person.max(initial=-1)) + 1
        if person is not None and self._needs_varying_outcome:
            one_each = np.zeros(count)
            one_each[person] = y
            varying = min(len(np.unique(person[y != one_each[person]])), self._least_groups)
        sites_with = np.full(self.sizes["site columns"], UNCOUNTED)
        sites_without = np.full(self.sizes["site terms"], UNCOUNTED)
        for term in range(len(sites_without)):
            own = np.flatnonzero(np.equal(self.layout.term_of, term))
            first = design.x[:1, own]
            if (design.x[:, own] == first).all():
                sites_with[own] = first.any(axis=0)
                if np.isin(first, (0, 1)).all():
                    sites_without[term] = len(first) and not first.any()
        return Groups(count, varying, sites_with, sites_without)

    def pass_gate(self, sites: int, total: Slots) -> GateCounts:
        common, own = np.split(total, [-length(Groups, self.sizes)])
        groups: Groups = unpack(Groups, own, self.sizes)
        if self.has_site_effect and sites < LEAST_GROUPS:
            raise AnalysisRefused(_too_few_sites(sites, "have a usable row"))
        if self.structure.column:
            self._require_groups(groups, sites)
        counts = super().pass_gate(sites, common)
        if self.linear and counts.rows <= max(groups.number, 0) * self.structure.inner:
            raise AnalysisRefused(
                f"{counts.rows:,} rows cannot tell {self.structure.inner} random effects for each "
                f"of {groups.number:,} groups from the residuals. Use fewer random effects."
            )
        self._require_sites_for_terms(groups, sites)
        return counts

    def _require_groups(self, groups: Groups, sites: int) -> None:
        column, least = self.structure.column, self._least_groups
        if groups.number < least:
            raise AnalysisRefused(
                f"{column} gives {groups.number} groups, and their variance needs {least}. "
                "Make it a fixed term."
            )
        if self.has_site_effect and groups.number - sites < LEAST_GROUPS - 1:
            raise AnalysisRefused(
                f"{column} gives {groups.number} groups at {sites} sites, so its effects cannot be "
                "told from the sites'. Keep one of the two."
            )
        if 0 <= groups.varying < least:
            raise AnalysisRefused(
                f"The outcome varies within fewer than {least} groups of {column}, so their "
                "effects cannot be told from the rows'. Give each group several rows, or remove "
                "the random term."
            )

    def _require_sites_for_terms(self, groups: Groups, sites: int) -> None:
        layout, least = self.layout, self.rules.min_sites
        self.between_sites = np.flatnonzero(groups.sites_with > 0)
        names = [layout.names[column] for column in self.between_sites]
        if names and sites < LEAST_GROUPS + len(names):
            raise AnalysisRefused(
                f"With {listing(names)}, which var{'y' if names[1:] else 'ies'} only between "
                f"sites, a variance between them needs {LEAST_GROUPS + len(names)} sites, and "
                f"{sites} have a usable row. Leave out such a term, or the random one."
            )
        rare = []
        for term, without in enumerate(groups.sites_without):
            sides = np.append(groups.sites_with[np.equal(layout.term_of, term)], without)
            if is_small(sides, least).any():
                rare.append(layout.term_name(term))
        if rare:
            raise AnalysisRefused(
                f"{listing(rare)} varies only between sites, and sets fewer than min_sites = "
                f"{least} of them apart, so its coefficient would be their own effect. Merge its "
                "levels, or leave it out."
            )


def _too_few_sites(sites: int, what: str) -> str:
    return (
        f"A variance between sites needs at least {LEAST_GROUPS} sites, and {sites} {what}. In "
        'place of the random term, set intercepts = "site".'
    )
