"""Federated averaging without epsilon: what the gate counts of its two parts, and its rules."""

from dataclasses import dataclass, replace

import numpy as np

from veilfit.analyses.fedavg.base import FedAvg
from veilfit.analyses.fedavg.keys import FedAvgKeys
from veilfit.analyses.fedavg.rows import Scaling, SplitRows
from veilfit.common.arrays import Floats, Ints
from veilfit.common.errors import AnalysisRefused, PlanError
from veilfit.data.subset import without_rows
from veilfit.data.table import Table
from veilfit.plan.schema import Plan
from veilfit.privacy import concentration
from veilfit.privacy.rules import GateCounts, apply_rules, require_sites, site_counts
from veilfit.sealing import fixed
from veilfit.sealing.fixed import Slots

_SPLIT_COUNTS = 13


@dataclass(frozen=True)
class RowsCounted:
    """The training rows or the held-out rows. The classes mean something only to a classifier."""

    rows: int
    people: int
    class_rows: Ints
    class_people: Ints


@dataclass(frozen=True, kw_only=True)
class Split(GateCounts):
    training: RowsCounted
    held_out: RowsCounted
    logistic: bool


class ExactFedAvg(FedAvg):
    def __init__(self, keys: FedAvgKeys, plan: Plan) -> None:
        super().__init__(keys, plan)
        self.usual_rounds = keys.rounds + 6
        self.may_rank = self.family != "linear" and self.holds_out
        # A histogram counts rows and, with cluster, people too.
        self.sizes["kinds"] = 1 if keys.cluster is None else 2
        self.weighted = keys.weights is not None
        # What no few people may all but determine.
        self.guarded_names = [*self.layout.names, *filter(None, [keys.weights])]
        self.sizes |= {"guarded": len(self.guarded_names), "summed": len(self.guarded_names) + 1}

    def training_weights(self, rows: SplitRows) -> list[Floats]:
        """As one more column, if there are any."""
        return [rows.weights[rows.parts[0]]] if self.weighted else []

    def guarded_columns(self, rows: SplitRows) -> Floats:
        return np.column_stack([rows.design.x[rows.parts[0]], *self.training_weights(rows)])

    def ranks_scores(self, scaling: Scaling) -> bool:
        return scaling.logistic and self.may_rank

    @property
    def finds_rate(self) -> bool:
        return self.keys.learning_rate is None

    @property
    def cautions(self) -> list[str]:
        found = [
            *super().cautions,
            "Without epsilon, the trained model and its updates can reveal rows that it was "
            "trained on. A classifier's histograms can show roughly the score of a single "
            "held-out row, though not its class or site.",
        ]
        if self.keys.participation < 1:
            found.append(
                "allow_subsets: each round adds the updates of only some sites "
                f"({self.keys.participation:.0%}). By subtracting rounds with and without your "
                "site, or in a round that selects it alone, the lead can learn your site's own "
                "update and size."
            )
        return found

    def check_roster(self, sites: int) -> None:
        super().check_roster(sites)
        if self.keys.participation < 1 and not self.rules.allow_subsets:
            raise PlanError(
                "With participation below 1, the lead could subtract one round's total from "
                "another's and expose a site. Add epsilon, or set allow_subsets = true under "
                "[rules], which the stewards will be shown."
            )

    def prepare(self, table: Table) -> SplitRows:
        rows = super().prepare(table)
        held_out = rows.design.rows[rows.held_out]
        training = (
            self.build_design(without_rows(table, held_out)) if len(held_out) else rows.design
        )
        rows.training_counts = site_counts(training, self.rules.min_cell)
        return rows

    def gate_counts(self, rows: SplitRows) -> Slots:
        """The usual counts, of all rows and of the training rows.

        Then, for each part: any row, rows, people, positive rows, and the people of each class.
        Last comes noise if a few people may dominate a term.
        """
        assert rows.training_counts is not None
        has_classes = self.family != "linear" and np.isin(rows.y, (0, 1)).all()
        slots = [super().gate_counts(rows), rows.training_counts]
        for part in rows.parts:
            slots.append(fixed.encode_integers([len(part) > 0, len(part), len(rows.people(part))]))
            negatives, positives = part[rows.y[part] == 0], part[rows.y[part] == 1]
            classes = [len(positives), len(rows.people(negatives)), len(rows.people(positives))]
            slots.append(fixed.encode_integers(classes) if has_classes else fixed.noise(3))
        min_cell, x = self.rules.min_cell, self.guarded_columns(rows)
        doubt = min_cell > 1 and (
            self.keys.cluster or concentration.may_be_concentrated(x, min_cell)
        )
        return np.concatenate([*slots, fixed.noise(1) if doubt else fixed.encode_integers([0])])

    def pass_gate(self, sites: int, total: Slots) -> Split:
        of_all, of_training = np.split(total[:-_SPLIT_COUNTS], 2)
        counts = super().pass_gate(sites, of_all)
        split = fixed.decode_counts(total[-_SPLIT_COUNTS:])
        counts, by_part = replace(counts, concentrated=bool(split[-1])), split[:-1].reshape(2, -1)
        holders, sizes, people, positives = by_part.T[:4]
        class_people = by_part[:, 4:]
        logistic = bool(positives[0] >= 0)
        if logistic and positives.sum() in (0, sizes.sum()):
            raise AnalysisRefused(
                f"The rows hold one class only: {self.response.name} is always "
                f"{int(positives.any())}. Check how it is coded."
            )
        unit = f" people, by {self.keys.cluster!r}" if self.keys.cluster else ""
        for part, name in enumerate(["training", "held-out"][: 1 + self.holds_out]):
            if (class_people[part].min() if logistic else people[part]) < self.rules.min_cell:
                problem = "hold too few of one class" if logistic and sizes[part] else "are too few"
                raise AnalysisRefused(
                    f"The {name} rows {problem}; min_cell asks for {self.rules.min_cell}{unit}. "
                    "Change holdout."
                )
            require_sites(int(holders[part]), self.rules, f"have a {name} row")
        try:
            apply_rules(self.counted_cells, self.rules, 0, sites, of_training)
        except AnalysisRefused as refusal:
            raise AnalysisRefused(f"Held-out rows do not count in training. {refusal}") from None
        class_rows = np.column_stack([sizes - positives, positives])
        training, held_out = map(
            RowsCounted, sizes.tolist(), people.tolist(), class_rows, class_people
        )
        return Split(**vars(counts), training=training, held_out=held_out, logistic=logistic)
