PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet -c constraints.txt

.PHONY: demo test experiments

demo: .venv/base.stamp
	$(BIN)/torchgamp demo

test: .venv/test.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q -n 2

# Installs the peers that experiments/ compares with. magni's own requirements are out of date.
experiments: .venv/test.stamp
	$(INSTALL) -e ".[experiments]"
	$(INSTALL) --no-deps magni

.venv/base.stamp: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) -e .
	touch $@

# deepinv comes without torchvision, which it does not need here and which must match torch's build.
.venv/test.stamp: .venv/base.stamp
	$(INSTALL) -e ".[test]"
	$(INSTALL) --no-deps deepinv einops natsort
	touch $@
