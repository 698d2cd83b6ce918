"""A folder holds whatever people and sync tools put there."""

import errno
import os
import random
import shutil
from pathlib import Path

import pytest
from carriers.rig import Cast, rehearsed

from veilfit.mailbox import folder
from veilfit.mailbox.base import Full, MailboxError


def test_files_carried_by_hand_under_other_names(cast, tmp_path):
    desks = [tmp_path / str(party) for party in range(4)]
    boxes = [cast.box(desk, party) for party, desk in enumerate(desks)]

    def carry(trip):
        for party, box in enumerate(boxes):
            for number, path in enumerate(box.to_pass_on()):
                for desk in desks[1:] if party == 0 else desks[:1]:
                    desk.mkdir(exist_ok=True)
                    shutil.copy(path, desk / f"attachment {trip} {party} ({number}).bin")

    assert cast.play(boxes, carry) == rehearsed()


@pytest.mark.parametrize("seed", range(3))
def test_an_unruly_sync_tool_does_no_harm(cast, tmp_path, seed):
    rng = random.Random(seed)
    (tmp_path / "sub").mkdir()
    (tmp_path / "notes.txt").write_text("VEIL is a word")
    (tmp_path / "empty.veil").touch()
    if os.name == "posix":
        os.mkfifo(tmp_path / "pipe")
        (tmp_path / "loop").symlink_to("loop")
        (tmp_path / "dangling").symlink_to("nowhere")

    def meddle(trip):
        for path in list(tmp_path.glob("veilfit-*.veil")):
            data, other = bytearray(path.read_bytes()), tmp_path / f"{rng.random()} conflicted copy"
            match rng.randrange(4):
                case 0:
                    other.write_bytes(data)
                case 1:
                    path.rename(other)
                case 2:
                    other.write_bytes(data[: rng.randrange(len(data))])
                case 3:
                    data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
                    other.write_bytes(data)

    assert cast.play(cast.boxes(tmp_path), meddle) == rehearsed()


def test_a_forged_later_round_displaces_nothing(cast, tmp_path):
    _, site, *_ = cast.boxes(tmp_path)
    site.send(good := cast.letter(1, 1))
    (tmp_path / "forged.veil").write_bytes(cast.letter(1, 99, forged=True))
    assert cast.box(tmp_path, 0).receive(0) == [good]


def test_a_half_copied_file_is_named_then_read_when_whole(cast, tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "_SECOND_LOOK_SECONDS", 0)
    lead, site, *_ = cast.boxes(tmp_path)
    site.send(letter := cast.letter(1))
    path = Path(site.to_pass_on()[0])
    before = path.stat()
    path.write_bytes(bytes(len(letter)))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert lead.receive(0) == lead.receive(0) == []
    assert len(cast.said) == 1 and path.name in cast.said[0] and "damaged" in cast.said[0]
    site.send(letter)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert lead.receive(0) == [letter]


def test_a_file_of_another_version_is_named(cast, tmp_path):
    lead, site, *_ = cast.boxes(tmp_path)
    site.send(letter := cast.letter(1))
    Path(site.to_pass_on()[0]).write_bytes(b"VEIL\0\x09" + letter[6:])
    assert lead.receive(0) == []
    assert "version 9" in cast.said[0] and "upgrade" in cast.said[0]


def test_two_studies_share_a_folder(cast, tmp_path):
    other = Cast()
    other.box(tmp_path, 1).send(theirs := other.letter(1))
    boxes = cast.boxes(tmp_path)
    assert cast.play(boxes) == rehearsed()
    assert len(list(tmp_path.iterdir())) == 5
    boxes[0].delete_study()
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [theirs]
    assert cast.said == []


def test_a_missing_drive_is_not_made_up(cast, tmp_path):
    with pytest.raises(MailboxError, match="Connect its drive"):
        cast.box(tmp_path / "mount" / "study", 1).send(cast.letter(1))
    assert not list(tmp_path.iterdir())


def test_a_full_disk_keeps_the_last_message(cast, tmp_path, monkeypatch):
    lead, site, *_ = cast.boxes(tmp_path)
    site.send(cast.letter(1, 1))

    def fill(path, data):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(Full, match="Make room"):
        patch.setattr(Path, "write_bytes", fill)
        site.send(cast.letter(1, 2))
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [cast.letter(1, 1)]
    site.send(cast.letter(1, 2))
    assert lead.receive(0) == [cast.letter(1, 2)]
