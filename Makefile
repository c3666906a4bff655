PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# With no bytecode kept, each worker and each command would compile the sources again.
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --dist loadgroup --no-loadscope-reorder
# One lock serves every platform and Python version. The header would record the command, with any index's address.
LOCK := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --generate-hashes --no-strip-extras --no-header
BUILD_REQUIRES := import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["build-system"]["requires"], sep="\n")
# These tests mostly run commands, databases and servers on loopback.
NOT_FAST := agent alerts cli client cluster daemon deploy doctor fuzzing kubeclient mcp node pipeline reports sources/live store usage web

.PHONY: demo run test test-fast test-node test-deploy lock rbac manifests lint format chaos benchmark freeze golden docs fuzz

demo: $(VENV)/installed
	@$(BIN)/inquest demo $(ARGS)

run: $(VENV)/installed
	@$(BIN)/inquest run $(ARGS)

test: lint
	$(PYTEST) -n 5 $(ARGS)

test-fast: $(VENV)/installed-dev
	$(PYTEST) --fast -n 2 $(addprefix --ignore=tests/,$(NOT_FAST)) $(ARGS)

test-node: $(VENV)/installed-dev
	$(BIN)/pytest -m node -v $(ARGS)

test-deploy: $(VENV)/installed-dev
	$(BIN)/pytest -m deploy -v $(ARGS)

# hatchling needs `editables` for an editable install.
lock: | $(BIN)/uv
	$(LOCK) $(ARGS) pyproject.toml --extra dev --extra cel --extra mcp -o requirements/dev.txt
	$(LOCK) $(ARGS) pyproject.toml --extra cel --extra mcp --constraint requirements/dev.txt --no-annotate -o requirements/runtime.txt
	{ $(BIN)/python -c '$(BUILD_REQUIRES)'; echo editables; } | \
	  $(LOCK) $(ARGS) - --constraint requirements/dev.txt --no-annotate -o requirements/build.txt

rbac: $(VENV)/installed-dev
	$(BIN)/python -m tests.deploy.rbac

manifests: rbac
	$(BIN)/python -m tests.deploy.schema
	deploy/render >deploy/manifests/inquest.yaml.new
	mv deploy/manifests/inquest.yaml.new deploy/manifests/inquest.yaml
	deploy/render agent >deploy/manifests/agent.yaml.new
	mv deploy/manifests/agent.yaml.new deploy/manifests/agent.yaml

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

format: $(VENV)/installed-dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

chaos: $(VENV)/installed-dev
	$(BIN)/python -m lab.chaos $(ARGS)

benchmark: $(VENV)/installed-dev
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[benchmarks]'
	$(BIN)/python -m benchmarks $(ARGS)

freeze: $(VENV)/installed-dev
	$(BIN)/python -m tests.formats.freeze $(ARGS)

golden: $(VENV)/installed-dev
	$(BIN)/python -m tests.golden.files
	$(BIN)/python -m tests.privacy.wording

docs: $(VENV)/installed-dev
	$(BIN)/python -m tests.generated_docs

fuzz: $(VENV)/installed-fuzz
	$(BIN)/python -m fuzz $(ARGS)

$(VENV)/installed-fuzz: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[fuzz]'
	@touch $@

$(BIN)/uv: | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check uv

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Inquest needs Python 3.11 or later: make PYTHON=python3.11 ...")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

$(VENV)/installed-dev: pyproject.toml requirements/build.txt requirements/dev.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --no-compile --require-hashes -r requirements/build.txt -r requirements/dev.txt
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --no-build-isolation --editable .
	@touch $@ $(VENV)/installed
