"""A site runs the lead half of each checked analysis too, and accepts only what that gives."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from veilfit.common import codec
from veilfit.protocol.agenda import Agenda
from veilfit.protocol.gate import Gate
from veilfit.protocol.messages import Reason, Refuse

# Queries are the same to the bit. Final figures, such as p-values, use the system's arithmetic.
_RELATIVE, _ABSOLUTE = 1e-6, 1e-12


class Replay:
    """It is given only authentic totals, so what it has derived once stays true."""

    def __init__(self) -> None:
        self._agenda: Agenda | None = None
        self._taken = 0

    def after(self, gate: Gate, totals: Sequence[Mapping[int, bytes]]) -> Agenda:
        if self._agenda is None or self._taken > len(totals):
            self._agenda, self._taken = Agenda(gate, at_site=True), 0
        for opened in totals[self._taken :]:
            self._agenda.advance(opened)
        self._taken = len(totals)
        return self._agenda


def require_queries(agenda: Agenda, asked: Mapping[int, bytes], unfollowed: Sequence[int]) -> None:
    """`unfollowed` are the analyses whose last total went to the lead alone."""
    derived = agenda.queries
    for index, model in enumerate(agenda.study.models):
        own = codec.encode(derived[index]) if index in derived and index not in unfollowed else None
        if model.checked and asked.get(index) != own:
            raise Refuse(Reason.QUERY, index)


def require_result(agenda: Agenda, result_json: bytes, unfollowed: Sequence[int]) -> None:
    models = agenda.study.models
    followed_all = all(model.checked for model in models) and not (unfollowed or agenda.queries)
    # On like machines the bytes are the same, which is much quicker to see.
    if followed_all and result_json == agenda.result_json:
        return
    try:
        result = msgspec.json.decode(result_json, type=dict[str, Any])
        entries = msgspec.convert(result.pop("analyses", None), dict[str, dict[str, Any]])
    except (msgspec.DecodeError, msgspec.ValidationError, RecursionError):
        raise Refuse(Reason.RESULT) from None
    # A site follows only some of the rounds, and may run another release.
    leads_own = {key: result.get(key) for key in ("rounds", "veilfit")}
    heading = msgspec.json.decode(msgspec.json.encode(agenda.heading())) | leads_own
    privacy = heading.pop("privacy", None), result.pop("privacy", None)
    if result != heading or not _agree(*privacy) or list(entries) != [m.name for m in models]:
        raise Refuse(Reason.RESULT)
    for index, (model, entry) in enumerate(zip(models, entries.values(), strict=True)):
        if model.checked and index not in unfollowed:
            holds = agenda.outcome(index) is not None and _agree(agenda.entry(index), entry)
        else:
            holds = entry.get("checked") is False and entry.get("model") == model.kind
        if not holds:
            raise Refuse(Reason.RESULT, index)


def _agree(own: Any, theirs: Any) -> bool:
    if type(own) is not type(theirs):
        return False
    if isinstance(own, dict):
        return list(own) == list(theirs) and all(map(_agree, own.values(), theirs.values()))
    if isinstance(own, list):
        return len(own) == len(theirs) and all(map(_agree, own, theirs))
    if isinstance(own, float):
        return math.isclose(own, theirs, rel_tol=_RELATIVE, abs_tol=_ABSOLUTE)
    return bool(own == theirs)
