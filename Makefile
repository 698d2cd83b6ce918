PYTHON ?= python3
VENV ?= .venv

.PHONY: demo test

demo: $(VENV)/has-base
	$(VENV)/bin/veilfit demo

test: $(VENV)/has-test
	$(VENV)/bin/pytest -n auto

$(VENV)/has-base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --editable .
	touch $@

$(VENV)/has-test: $(VENV)/has-base
	$(VENV)/bin/pip install --quiet --editable '.[test]'
	touch $@
