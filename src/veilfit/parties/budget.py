"""A data set's name and its lifetime budget, as the steward sets them."""

from veilfit.common.errors import VeilfitError, listing
from veilfit.plan.budget import LEAST_DELTA, LEAST_EPSILON, MOST_DELTA, MOST_EPSILON
from veilfit.store import ledger, log
from veilfit.store.home import Home
from veilfit.store.ledger import Account


def dataset_name(name: str) -> str:
    if not (name.strip() and name.isprintable()):
        raise VeilfitError(f"{name!r:.80} cannot name a data set. Use a word, such as cohort.")
    return name.strip()


def set_budget(home: Home, dataset: str, epsilon: float, delta: float | None = None) -> None:
    """Call it inside a transaction."""
    delta = ledger.account(home, dataset).delta if delta is None else delta
    for name, value, least, most in (
        ("epsilon", epsilon, LEAST_EPSILON, MOST_EPSILON),
        ("delta", delta, LEAST_DELTA, MOST_DELTA),
    ):
        if not least <= value <= most:
            raise VeilfitError(
                f"A budget's {name} must lie between {least:g} and {most:g}, and {value:g} "
                "does not. The budget is unchanged."
            )
    ledger.set_budget(home, dataset, epsilon, delta)
    text = f"The budget of data set {dataset!r} is epsilon {epsilon:g}, delta {delta:g}."
    log.append(home, None, "budget", text, dataset=dataset, epsilon=epsilon, delta=delta)


def exact_warning(account: Account) -> str:
    names = listing([f"{line.analysis!r} in study {line.study[:8]}" for line in account.exact])
    return (
        f"Data set {account.dataset!r} has answered exact analyses: {names}. Its epsilon does not "
        "cover them."
    )
