PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint requirements-dev.txt --editable
PYTEST := $(BIN)/pytest --numprocesses $(or $(JOBS),4) --dist worksteal
VERSIONS ?= 24.8 25.8 26.3 26.7

.PHONY: demo ui test test-slow test-long test-kafka test-versions test-containers lint lock

demo: .venv/.sandbox
	@PATH="$(CURDIR)/$(BIN):$$PATH" sh example_project/demo.sh

ui: .venv/.sandbox
	$(BIN)/streambuild dev --project-dir example_project --sandbox

test: .venv/.dev
	$(PYTEST) -m "not slow and not long" $(ARGS)

test-slow: .venv/.dev
	$(PYTEST) -m "slow and not long" $(ARGS)

test-long: .venv/.dev
	$(PYTEST) -m long $(ARGS)

test-kafka: .venv/.dev
	STREAMBUILD_TEST_SERVERS=kafka $(PYTEST) -m "also_on_kafka or only_on_kafka" $(ARGS)

test-versions: .venv/.dev
	for version in $(VERSIONS); do $(PYTEST) --clickhouse=$$version -m also_on_older $(ARGS) || exit; done

test-containers: .venv/.dev
	STREAMBUILD_TEST_SERVERS=containers $(PYTEST) -m "not long" $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

lock: .venv/.dev
	$(BIN)/uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file requirements-dev.txt

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("StreamBuild needs Python 3.11 or later. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.sandbox: pyproject.toml requirements-dev.txt | $(BIN)/pip
	$(INSTALL) ".[sandbox]"
	@touch $@

.venv/.dev: pyproject.toml requirements-dev.txt | $(BIN)/pip
	$(INSTALL) ".[sandbox,dev]"
	@touch $@ .venv/.sandbox
