"""Words for the weights that an analysis takes from a propensity score."""

from functools import cached_property

from veilfit.display.view import R, View, quoted

ESTIMANDS = {
    "ATE": "the average effect in everyone (ATE)",
    "ATT": "the average effect in the exposed (ATT)",
    "ATO": "the average effect in the overlap population (ATO)",
}
_NAMES = {"ATE": "inverse-probability (ATE)", "ATT": "odds (ATT)", "ATO": "overlap (ATO)"}
TAKEN_AS_KNOWN = "Standard errors take the weights as known."


class WeightedView(View[R]):
    """Of a kind that takes `weighted_by`."""

    @cached_property
    def weights(self) -> str | None:
        """In words that follow "weighted by". None if the analysis takes none from a score."""
        if not (name := self.keys.get("weighted_by")):
            return None
        source = next(other for other in self.plan["analysis"] if other["name"] == name)
        return f"the {_NAMES[source['estimand']]} weights of {quoted(name)}"

    def sample_note(self) -> str | None:
        note = super().sample_note()
        return f"{note} Weighted by {self.weights}." if self.weights else note
