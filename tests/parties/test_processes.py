"""Real processes give the rehearsal's bits, whatever happens to them or to their messages."""

import random
import signal
import sys
import time
from collections import defaultdict
from multiprocessing.connection import wait

import pytest
from parties.consortium import COX, MASKS, PATIENCE, SITES, WAITING, wait_until
from parties.faults import Doom, FullDisk, Mischief

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL and file size limits")
slow = pytest.mark.slow
PLANS = {"masks": MASKS + COX, "threshold": COX}
# Sites follow curves only up to their total, and must remember that after a kill.
CURVES = """
[[analysis]]
name = "curves"
model = "km"
formula = "Surv(time, event) ~ 1"
grid = { step = 1, end = 3 }
"""


@slow
@pytest.mark.parametrize("scheme", PLANS)
@pytest.mark.parametrize("carrier", ["folder", "relay"])
def test_a_study_gives_the_bits_of_its_rehearsal(group, carrier, scheme):
    if carrier == "relay":
        group.start_relay()
    result = group.begin(PLANS[scheme]).run_everyone()
    assert result["scheme"] == scheme
    assert result["analyses"] == group.rehearsed()


@posix
@pytest.mark.parametrize("seed", [pytest.param(s, marks=[slow] * (s > 1)) for s in range(104)])
def test_kills_change_nothing_and_draw_no_second_answer(group, seed):
    rng, over_relay = random.Random(seed), seed % 2
    relay = group.start_relay() if over_relay else None
    group.begin(PLANS["threshold" if seed % 6 > 3 else "masks"] + CURVES * (seed % 4 in (1, 2)))
    parties = [*SITES, "lead"]
    dooms = defaultdict(list)
    for _ in range(rng.randint(3, 5)):
        point = rng.choice(["commit", "send", "sent"])
        dooms[rng.choice(parties)].append((point, rng.randint(1, 10)))
    # Kills from outside come a random while after the nth message of the study.
    victims = parties + ["relay"] * 4 * over_relay
    blows = sorted((rng.randint(1, 42), rng.choice(victims)) for _ in range(rng.randint(2, 3)))

    def tap(party):
        return group.folder / f"{party}.tap"

    def start(party):
        doom = dooms[party].pop() if dooms[party] else ()
        return group.start(party, prepare=Doom(tap(party), *doom))

    def tapped(party):
        return tap(party).read_text().splitlines() if tap(party).exists() else []

    running, results, kills = {party: start(party) for party in parties}, [], 0
    deadline = time.monotonic() + PATIENCE
    while running:
        assert time.monotonic() < deadline, [group.printed(party) for party in running]
        wait([process.sentinel for process in running.values()], 0.02 if blows else 1)
        if blows and sum(len(tapped(party)) for party in parties) >= blows[0][0]:
            time.sleep(rng.uniform(0, 0.02))
            if (victim := blows.pop(0)[1]) == "relay":
                relay.kill()
                relay.join()
                relay, kills = group.start_relay(), kills + 1
            elif victim in running:
                running[victim].kill()
        for party, process in list(running.items()):
            # Read once: a process can die between two looks.
            if (status := process.exitcode) == -signal.SIGKILL:
                running[party], kills = start(party), kills + 1
            elif status is not None:
                assert status == 0, group.printed(party)
                results.append(group.printed(party, running.pop(party)).json)
                if party == "lead":
                    # One that came back after the end may have found the relay down.
                    wait_until(lambda: "Warning" not in group.visit("lead", status=0).err)

    assert kills and all(result == results[0] for result in results)
    analyses = results[0]["analyses"]
    assert analyses == group.rehearsed()
    assert [name for name, entry in analyses.items() if entry["checked"]] == ["fit"]
    for party in parties:
        sent = {tuple(line.split()) for line in tapped(party)}
        assert len(sent) == len(dict(sent)), f"{party} sent two messages for one step"
        if party != "lead":
            logged = [entry["sha256"] for entry in group.log(party) if entry["event"] == "sent"]
            # The last is its notice, which may have found the relay down.
            assert sorted(dict(sent).values()) in (sorted(logged), sorted(logged[:-1]))


@slow
@pytest.mark.parametrize("seed", range(8))
def test_a_mischievous_mailbox_only_slows_a_study(group, seed):
    if seed % 4 > 1:
        group.start_relay()
    group.begin(PLANS["threshold" if seed % 2 else "masks"])
    result = group.run_everyone(lambda party: Mischief(f"{seed} {party}"))
    assert result["analyses"] == group.rehearsed() and result["analyses"]["fit"]["checked"]
    group.printed("s0").says("Passed over")
    assert "Refusal" not in [entry.get("kind") for site in SITES for entry in group.log(site)]


@posix
@pytest.mark.parametrize("party", ["s1", pytest.param("lead", marks=slow)])
def test_a_full_disk_stops_a_party_until_there_is_room(group, party):
    group.begin().trips(3)
    for site in SITES * (party == "lead"):
        group.visit(site, status=WAITING)
    before = sorted(group.mailbox.iterdir())
    # Room for a message, but not for a transaction.
    process = group.start(party, prepare=FullDisk(6000))
    ran = group.printed(party, process).says("disk may be full", "Nothing stored is lost")
    assert ran.status == 2 and "Traceback" not in ran.err
    assert sorted(group.mailbox.iterdir()) == before
    assert group.finish()["analyses"] == group.rehearsed()


def test_a_second_process_is_refused_and_revoking_stops_the_first(group):
    group.begin()
    first = group.start("s0")
    wait_until(lambda: "Waiting" in group.printed("s0").err)
    group.visit("s0", status=2).says("already running")
    group.do("s0", "site", "revoke", group.study)
    for party in ("s1", "s2"):
        group.visit(party, status=WAITING)
    group.visit("lead", status=2).says("'s0' has withdrawn")
    assert group.printed("s0", first).says("was revoked").status == 2
    assert [entry.get("kind") for entry in group.log("s0")] == [None, "Hello", "Notice", None]
