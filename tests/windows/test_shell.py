"""A suggested command can be pasted into the shell of the system that printed it."""

import sys

import pytest

from veilfit.common.shell import quoted


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        (r"C:\Users\Zoë\study.json", r"C:\Users\Zoë\study.json"),
        (r"C:\My studies\a.json", r'"C:\My studies\a.json"'),
        ("R&D", '"R&D"'),
        ("O'Neill", '"O\'Neill"'),
        ("", '""'),
        ("My studies\\", r'"My studies\\"'),
        (r"\\server\data$\a.json", r'"\\server\data$\a.json"'),
        ("$(calc).json", '"`$(calc).json"'),
        ('the "new" one', '"the ""new"" one"'),
    ],
)
def test_windows_gets_double_quotes(monkeypatch, argument, expected):
    monkeypatch.setattr(sys, "platform", "win32")
    assert quoted(argument) == expected


def test_other_systems_get_single_quotes(monkeypatch):
    monkeypatch.setattr(sys, "platform", "linux")
    assert quoted("my $tudy.json") == "'my $tudy.json'"
