"""A data set's budget holds across studies, crashes, copies and repeats."""

import contextlib
import shutil
import signal
import sqlite3
import sys
from unittest import mock

import pandas as pd
import pytest
from parties.consortium import COX, MASKS, SITES, WAITING
from parties.faults import Doom

from veilfit.parties import approval
from veilfit.parties.study_file import read_study
from veilfit.privacy.accounting import rho_for
from veilfit.store.home import Home
from veilfit.store.ledger import Account, Line, OverBudget
from veilfit.sums.noisy import PrivateModel

# Epsilon 1 at delta 1e-5, by Canonne, Kamath and Steinke's bound.
RHO = 0.030557
HEAD = MASKS + "[columns]\nx = { bounds = [-4, 4] }\n"


def private(epsilon=1.0, name="noisy"):
    keys = f'name = "{name}"\nmodel = "logistic"\nformula = "event ~ x"\nepsilon = {epsilon}'
    return f"[[analysis]]\n{keys}\n"


def budget(group, *more, site="s0", status=0):
    return group.do(site, "site", "budget", site, "--json", *more, status=status)


def funded(group, epsilon):
    for site in SITES:
        budget(group, "--epsilon", epsilon, "--person-is-row", site=site)
    return group


@pytest.mark.slow
def test_a_budget_can_be_spent_whole_and_only_once(group):
    group.create(HEAD + private())
    group.approve("s0", status=2).says("has no budget", "veilfit site budget s0 --epsilon")
    funded(group, 1).approve("s0").says("will spend epsilon 1 ", "room for a study of epsilon 0.")
    assert (budget(group).json["spent"], budget(group).json["left"]) == (0, 0)
    for site in SITES[1:]:
        group.approve(site)
    assert group.finish()["analyses"]["noisy"]["privacy"]["epsilon"] == 1
    spent = budget(group).json
    assert spent["rho"] == pytest.approx(RHO, rel=1e-4) and 0.9999 < spent["spent"] <= 1
    assert sum(entry.get("rho", 0) for entry in group.log("s0")) == pytest.approx(spent["rho"])
    group.create(HEAD + private(0.01))
    group.approve("s0", status=2).says("would overspend")
    budget(group, "--epsilon", 0.9, status=2).says("has spent epsilon 1")
    assert budget(group).json == spent


def test_an_approved_study_holds_its_share_and_revoking_frees_only_the_rest(group):
    funded(group, 1.2).begin(HEAD + private()).trips(4)
    first, spent = read_study(group.study).name, budget(group).json["rho"]
    assert 0 < spent < RHO / 4
    group.approve("s0")
    group.create(HEAD + private())
    group.approve("s0", status=2).says("what other approved studies hold")
    group.do("s0", "site", "revoke", first)
    group.approve("s0")
    assert budget(group).json["rho"] == spent


def test_two_open_approval_pages_cannot_both_take_the_budget(group):
    funded(group, 1)
    with Home(group.home("s0")) as home:
        proposals = []
        for _ in range(2):
            group.create(HEAD + private())
            proposals.append(approval.propose(home, read_study(group.study), str(group.data("s0"))))
        approval.approve(home, proposals[0])
        with pytest.raises(OverBudget):
            approval.approve(home, proposals[1])


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
@pytest.mark.slow
def test_a_crash_refunds_nothing_and_a_resent_answer_is_free(group):
    funded(group, 1).begin(HEAD + private()).trips(2)
    doomed = group.start("s0", prepare=Doom(group.folder / "tap", "send", 1))
    assert group.printed("s0", doomed).status == -signal.SIGKILL
    charged = budget(group).json["rho"]
    assert charged > 0 and not list(group.mailbox.glob("*s0*Contribution*"))
    for _ in range(2):
        group.visit("s0", status=WAITING).says("Contribution")
    assert budget(group).json["rho"] == charged


def test_an_answer_that_would_pass_the_approved_epsilon_stays_at_the_site(group):
    funded(group, 10).begin(HEAD + private()).trips(2)
    with mock.patch.object(PrivateModel, "cost", return_value=2 * RHO):
        group.visit("s0", status=2).says("past the epsilon that was approved")
    assert budget(group).json["rho"] == 0 and not list(group.mailbox.glob("*Contribution*"))


@pytest.mark.slow
def test_a_hundred_analyses_add_up_in_rho_on_one_short_page(group):
    funded(group, 20).create(HEAD + "".join(private(name=f"a{i}") for i in range(100)))
    assert len(group.approve("s0").says("Each of these 100 takes").out.splitlines()) < 160
    # From rho = 100 * RHO, by minimising the bound over a grid of orders.
    assert budget(group).json["committed"] == pytest.approx(13.934, abs=0.005)


def test_exact_answers_are_recorded_beside_the_budget(group):
    funded(group, 2).begin().trips(2)
    assert not budget(group).json["exact"]
    group.trips(1)
    group.do("s0", "site", "budget", "s0").says("Spent: epsilon 0", "'fit'", "does not cover")
    group.create(HEAD + private() + COX)
    group.approve("s0").says("also has exact analyses", "has answered exact analyses")


def test_a_copy_or_a_new_export_stays_the_same_data_set(group):
    group.create()
    group.approve("s0", "--dataset", "registry")
    copy = shutil.copy(group.data("s0"), group.folder / "copy.csv")
    group.data("s0").write_text(group.data("s1").read_text())
    for data in (copy, group.data("s0")):
        group.create()
        group.do("s0", "site", "approve", group.study, data, "--yes").says("is data set 'registry'")
    group.approve("s0", "--dataset", "fresh").says("approved before as data set 'registry'")
    group.do("s0", "site", "budget", "Registri").says("Did you mean 'registry'?")


@pytest.mark.parametrize("given", ["0", "-1", "nan", "inf", "1 --delta 0.5", "1 --delta 0"])
def test_a_senseless_budget_changes_nothing(group, given):
    budget(group, "--epsilon", *given.split(), status=2).says("must lie between")
    assert budget(group).json["epsilon"] is None and not group.log("s0")


def test_each_table_of_a_database_has_its_own_budget(group):
    database, mapping = group.folder / "records.sqlite", group.folder / "map.toml"
    with contextlib.closing(sqlite3.connect(database)) as connection:
        for table, site in (("common", "s0"), ("rare", "s1")):
            pd.read_csv(group.data(site)).to_sql(table, connection, index=False)
    for table, epsilon, status in (("common", 10, 0), ("rare", 0.1, 2)):
        group.do("s0", "site", "budget", table, "--epsilon", epsilon, "--person-is-row")
        mapping.write_text(f'table = "{table}"')
        group.create(HEAD + private())
        data = f"sqlite:///{database}", "--map", mapping, "--yes"
        group.do("s0", "site", "approve", group.study, *data, status=status).says(f"set '{table}'")


def test_a_path_used_again_for_another_data_set_does_not_spend_the_first_budget(group):
    funded(group, 10).begin(HEAD + private())
    first = read_study(group.study).name
    shutil.copy(group.data("s1"), group.data("s0"))
    group.create(MASKS + COX)
    group.approve("s0", "--dataset", "other")
    group.do("s0", "site", "run", first, "--once", status=WAITING).says("Paused")
    assert [entry["kind"] for entry in group.log("s0") if entry["event"] == "sent"] == ["Notice"]


def test_a_study_as_large_as_the_room_that_is_shown_fits():
    for spent in range(50):
        account = Account("cohort", 2, 1e-5, [Line("s", "a", 1, 1, spent / 500, True, False)])
        assert account.affords(rho_for(account.room(), 1e-5))
        assert not account.affords(rho_for(account.room() * 1.002, 1e-5))
