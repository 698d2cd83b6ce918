"""The steward says who a person is, and a private study must agree."""

import shutil

import pytest
from parties.consortium import MASKS, Consortium
from parties.freeze import FROZEN
from support import cohort


def plan(cluster=None):
    head = MASKS + "epsilon = 1\n[columns]\nx = { bounds = [-4, 4] }\n"
    keys = '[[analysis]]\nname = "fit"\nmodel = "logistic"\nformula = "event ~ x"\n'
    return head + keys + (f'cluster = "{cluster}"' if cluster else "")


def budget(group, *more, status=0):
    return group.do("s0", "site", "budget", "s0", *more, status=status)


@pytest.fixture
def group(tmp_path):
    frames = {
        site: frame.assign(patient=frame.index // 2, ward=frame.index % 4)
        for site, frame in cohort().items()
    }
    with Consortium(tmp_path, frames) as consortium:
        budget(consortium, "--epsilon", 3)
        yield consortium


@pytest.mark.parametrize(
    ("said", "cluster", "phrase"),
    [
        ([], None, "s0 --person COLUMN"),
        (["--person", "patient"], "ward", "with cluster = 'patient'"),
        (["--person", "patient"], None, "takes a person to be one row"),
        (["--person-is-row"], "ward", "with no cluster"),
        (["--person", "patinet"], "patient", "no such column. Did you mean 'patient'?"),
    ],
)
def test_a_study_that_disagrees_is_refused_before_anything_is_held(group, said, cluster, phrase):
    budget(group, *said)
    group.create(plan(cluster))
    group.approve("s0", status=2).says(phrase)
    assert budget(group, "--json").json["committed"] == 0


def test_the_person_is_shown_logged_and_fixed_while_a_study_relies_on_it(group):
    budget(group, "--person", "PATIENT").says("A person is all rows with one value of 'PATIENT'")
    group.create(plan("patient"))
    group.approve("s0").says("as you set for this data set", "will spend epsilon 1 ")
    budget(group, "--person-is-row", "--epsilon", 9, status=2).says("revoke them")
    budget(group, "--person-is-row", "--person", "ward", status=2).says("not both")
    shown = budget(group, "--json").json
    assert (shown["epsilon"], shown["person"], shown["person_is_row"]) == (3, "PATIENT", False)
    group.do("s0", "site", "revoke", group.study)
    assert budget(group, "--person-is-row", "--json").json["person_is_row"]
    assert [e["person"] for e in group.log("s0") if e["event"] == "person"] == ["PATIENT", None]


@pytest.mark.parametrize(
    ("person", "cluster", "local", "status"),
    [
        ("patient", "id", "patient", 0),
        ("id", "id", "patient", 0),
        ("patient", "id", "ward", 2),
        ("patient", "patient", "ward", 2),
    ],
)
def test_a_map_file_cannot_put_another_column_in_the_persons_place(
    group, person, cluster, local, status
):
    budget(group, "--person", person)
    group.create(plan(cluster))
    (group.folder / "map.toml").write_text(f'[columns]\n{cluster} = {{ name = "{local}" }}')
    ran = group.approve("s0", "--map", group.folder / "map.toml", status=status)
    ran.says("would not hold" if status else "Approved")


def test_a_released_ledger_needs_the_one_command(tmp_path):
    shutil.unpack_archive(FROZEN / "format-1-masks.zip", tmp_path)
    group = Consortium(tmp_path)
    spent = budget(group, "--json").json["spent"]
    budget(group, "--person-is-row")
    group.create(plan())
    group.approve("s0").says(f"has spent {spent:.4g}")
