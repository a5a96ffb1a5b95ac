PYTHON ?= python3
BIN := .venv/bin
SERVERS := llama redis6 skyrl

.PHONY: setup redis demo train test integration lint bench

setup: .venv/.installed redis

.venv/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=...")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[local,tinker,documents,mcp,serve,wandb,dev]'
	@touch $@

.venv/.integration: .venv/.installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[integration]'
	@touch $@

.venv/servers/%/.installed: scripts/install-servers.sh
	sh scripts/install-servers.sh $* $(@D)

redis:
	@sh scripts/install-redis.sh

demo: setup
	$(BIN)/tgrpo demo $(ARGS)

train: setup
	@$(BIN)/python -m tgrpo.cli.stack "$(RUN)" "$(CONFIG)" $(ARGS)

test: setup
	$(BIN)/pytest --numprocesses 2 --dist worksteal --ignore tests/integration -m 'not slow' $(ARGS)

integration: setup .venv/.integration $(SERVERS:%=.venv/servers/%/.installed)
	$(BIN)/pytest -m slow --timeout 1200 $(ARGS)

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: setup
	$(BIN)/python -m benchmarks $(ARGS)
