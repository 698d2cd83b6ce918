"""A key of very many dotted parts is refused before the TOML parser sees it."""

import random

import pytest
import tomli_w

from veilfit.analyses import read_plan
from veilfit.common.errors import DataError, PlanError
from veilfit.data.sitemap import read_map
from veilfit.plan.files import read_toml


@pytest.mark.parametrize("part", ["a", "1", ' "a\\"." ', "'a\\'", '""'])
@pytest.mark.parametrize("line", ["{} = 1", "[{}]", "[[{}]]", "x = {{ y = '#', {} = 1 }}"])
def test_a_key_of_many_parts_is_refused_by_its_line(tmp_path, part, line):
    path = tmp_path / "file.toml"
    # Enough to be refused, and too few to fill the memory if it were not.
    path.write_text('title = """a\n\\\n" """" # it\'s\n' + line.format(".".join([part] * 2000)))
    with pytest.raises(PlanError, match=r"Line 4 of the plan .* over 20 dotted parts"):
        read_plan(path)
    with pytest.raises((PlanError, DataError), match="Line 4 of the map file"):
        read_map(path)


def test_dots_in_strings_comments_and_numbers_are_no_key(tmp_path):
    rng, path = random.Random(0), tmp_path / "file.toml"
    dotted = ".".join("a" * 30)

    def text():
        return "".join(rng.choices([dotted, '"', '"""', "'", "'''", "\\", "\n", "#"], k=6))

    for _ in range(300):
        document = {text(): text(), "numbers": [0.5] * 30, "table": {text(): [text(), text()]}}
        written = tomli_w.dumps(document, multiline_strings=rng.random() < 0.5)
        path.write_text(f"one = '{dotted}\\' # {dotted}\nmore = '''\n{dotted}''''\n{written}")
        assert read_toml(path, "plan") == document | {"one": f"{dotted}\\", "more": f"{dotted}'"}
