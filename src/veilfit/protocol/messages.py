"""What the parties say. Each message of the lead draws one reply from each site.

            the lead                 each site
set-up                               Hello
            Roster            ->     Links
gate        Ask               ->     Tally            twice
a round     Ask               ->     Contribution
            Challenge         ->     Share            unless the scheme is masks
end         Outcome

A site may give a Refusal in place of any reply. Outside the rounds, a site may send a Notice, and
the lead a Cancel.
"""

import enum

import msgspec


class Message(msgspec.Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    pass


class Hello(Message, frozen=True):
    """A site's fresh public keys."""

    x25519: bytes
    ml_kem: bytes


class Roster(Message, frozen=True):
    """Every site's signed Hello, and the lead's side of its key exchange with each."""

    hellos: list[bytes]
    x25519: bytes
    capsules: list[bytes]
    wrapped_group_keys: list[bytes]
    proposal: bytes


class Link(Message, frozen=True):
    """An ML-KEM capsule from one site to a later one. The lead passes it on."""

    capsule: bytes
    # From site 1: the key that all sites share and the lead lacks, under the pair's key.
    wrapped_sites_key: bytes = b""


class Links(Message, frozen=True):
    links: list[bytes]
    key_part: bytes


class Ask(Message, frozen=True):
    """A round's queries, by analysis. A round of the gate has none."""

    queries: dict[int, bytes] = {}
    # Every site's signed Tally, if the round before belonged to the gate.
    tallies: list[bytes] = []
    # In round 1 only.
    links: list[bytes] = []
    joint_key: bytes = b""
    # The last round's totals with their tags, for the analyses that sites follow.
    totals: dict[int, bytes] = {}
    # The lead's versions, to tell a steward if a query is not the one that their site derives.
    software: str = ""


class Contribution(Message, frozen=True):
    """One sealed vector: a segment for each analysis, of these lengths."""

    lengths: list[int]
    sealed: bytes
    # In round 1 only: by this the other sites find this one's part in the joint key.
    key_proof: bytes = b""


class Tally(Contribution, frozen=True):
    """A contribution to the gate: masked only, and readable by every party."""


class Challenge(Message, frozen=True):
    challenge: bytes
    # Every site's, in round 1. Where a plan has a gate, they come in the tallies.
    key_proofs: list[bytes] = []


class Share(Message, frozen=True):
    share: bytes


class Outcome(Message, frozen=True):
    result_json: bytes
    # What the next round would have brought. It has no query.
    last: Ask = Ask()


class Cancel(Message, frozen=True):
    pass


class Standing(enum.Enum):
    PAUSED = "paused"
    RESUMED = "resumed"
    WITHDRAWN = "withdrawn"
    HAS_RESULT = "has-result"
    # At the lead's cancel.
    CLOSED = "closed"


class Notice(Message, frozen=True):
    """How a site stands, and never why. Its Hello is its notice that it has approved."""

    standing: Standing
    # From 1. A site's later notice replaces its earlier one.
    number: int


class Reason(enum.Enum):
    """Why a site refuses. None depends on its rows."""

    SET_UP = "set-up"
    OUT_OF_TURN = "out-of-turn"
    ALREADY_ANSWERED = "already-answered"
    GATE = "gate"
    RULE = "rule"
    OUTSIDE_PLAN = "outside-plan"
    TOO_MANY_ROUNDS = "too-many-rounds"
    MALFORMED = "malformed"
    JOINT_KEY = "joint-key"
    TOTAL = "total"
    QUERY = "query"
    RESULT = "result"


EXPLANATIONS = {
    Reason.SET_UP: "the set-up keys are not the ones that the roster signed",
    Reason.OUT_OF_TURN: "the message is out of turn",
    Reason.ALREADY_ANSWERED: "it has answered this round for another query",
    Reason.GATE: "the gate's counts are incomplete or do not add up",
    Reason.RULE: "the analysis breaks a rule of the plan",
    Reason.OUTSIDE_PLAN: "the approved plan does not allow the query",
    Reason.TOO_MANY_ROUNDS: "the approved plan allows no more such rounds",
    Reason.MALFORMED: "the message is malformed",
    Reason.JOINT_KEY: "the joint key is not the sum of the sites' parts",
    Reason.TOTAL: "the last round's total is not the one that the sites sent",
    Reason.QUERY: "the query is not the one that the site derives from the totals",
    Reason.RESULT: "the result is not the one that the site derives from the plan and the totals",
}


DERIVED_OTHERWISE = Reason.QUERY, Reason.RESULT


class Refusal(Message, frozen=True):
    reason: Reason
    analysis: int | None = None
    # If it derives something else than the lead: its versions, and the signature of the message,
    # which a lead may replace once it is mended.
    software: str = ""
    refused: bytes = b""


class Refuse(Exception):
    """Raised inside a site to answer with a Refusal."""

    def __init__(self, reason: Reason, analysis: int | None = None) -> None:
        self.reason, self.analysis = reason, analysis
