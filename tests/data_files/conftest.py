import numpy as np
import pytest

from veilfit.api.rehearsal import single_analysis_plan
from veilfit.data import cells
from veilfit.data.read import read_site


class Export:
    """Writes a site's file and its map, and reads them back."""

    def __init__(self, folder):
        self.folder = folder

    def write(self, content, name="site.csv"):
        path = self.folder / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def table(self, data, formula="y ~ x", site_map=None, **keys):
        plan = formula and single_analysis_plan("linear", {"formula": formula, **keys})
        mapping = site_map and self.write(site_map, "map.toml")
        return read_site(str(data), "here", plan, mapping)

    def x(self, content, site_map=None, formula="y ~ x"):
        """Column x of a text file, with None for a missing cell."""
        return self.numbers(self.table(self.write(content), formula, site_map))

    def numbers(self, table, name="x"):
        return [None if np.isnan(v) else v for v in cells.numbers(table, [name], {})[:, 0]]


@pytest.fixture
def export(tmp_path):
    return Export(tmp_path)
