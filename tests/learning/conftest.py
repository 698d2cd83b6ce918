import pytest
from learning.cases import forget_example, install_example


@pytest.fixture
def example(tmp_path, monkeypatch):
    """The folder of the example plug-in's package, importable for this test alone."""
    package = install_example(tmp_path / "installed")
    monkeypatch.syspath_prepend(package.parent)
    yield package
    forget_example()
