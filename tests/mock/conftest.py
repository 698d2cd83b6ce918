import pandas as pd
import pytest
from parties.consortium import command


class Mocking:
    """A plan and its mock files, through the command line."""

    def __init__(self, folder):
        self.folder, self.plan, self.out = folder, folder / "plan.toml", folder / "mock"

    def do(self, *arguments, status=0):
        ran = command(self.folder / "home", arguments)
        assert ran.status == status, ran
        return ran

    def make(self, plan, *options, status=0):
        scheme = "" if "scheme" in plan else 'scheme = "masks"\n'
        self.plan.write_text(scheme + plan, encoding="utf-8")
        return self.do("mock", self.plan, "--out", self.out, *options, status=status)

    @property
    def files(self):
        return sorted(self.out.glob("*.csv"))

    def rows(self, **options):
        return pd.concat([pd.read_csv(path, **options) for path in self.files], ignore_index=True)

    def rehearse(self, *options):
        return self.do("try", self.plan, *self.files, "--json", *options).json


@pytest.fixture
def mocking(tmp_path):
    return Mocking(tmp_path)
