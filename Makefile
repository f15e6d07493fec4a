PYTHON ?= python$(shell cat .python-version)
WHEEL_PYTHON ?= python3.15
BIN := .venv/bin
# Compiling every installed module takes most of an install: cache only those that are imported.
PIP_INSTALL := -m pip install --quiet --no-compile
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint bench check-wheel

demo: .venv/.core
	$(BIN)/python examples/demo.py

test: .venv/.test
	$(BIN)/python -m pytest -q -n 2 --dist loadgroup

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/.bench
	$(BIN)/python benchmarks/run.py $(if $(A9A),--a9a $(A9A)) $(ARGS)

# The built wheel on the newest Python, which the tests' dependencies do not support yet.
check-wheel:
	set -e; directory=$$(mktemp -d); trap 'rm -rf "$$directory"' EXIT; \
	cd "$$directory"; \
	$(WHEEL_PYTHON) -m venv environment; \
	environment/bin/python -m pip wheel --quiet --no-deps "$(CURDIR)"; \
	environment/bin/python $(PIP_INSTALL) ./reshuffle-*.whl; \
	environment/bin/reshuffle fit "$(CURDIR)/examples/penguins.csv" --target Island -o model; \
	environment/bin/python -c "import reshuffle; print(reshuffle.load('model'))"

.venv/.core: pyproject.toml .python-version
	$(PYTHON) -m venv .venv
	$(BIN)/python $(PIP_INSTALL) -e .
	touch $@

.venv/.%: .venv/.core
	$(BIN)/python $(PIP_INSTALL) -e ".[$*]"
	touch $@
