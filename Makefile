# PYTHON names the interpreter for a new .venv; without it, a supported one is looked for.
# TORCH is cpu, cuda, or auto: CUDA only where NVIDIA's driver is installed.
TORCH ?= auto
BIN := .venv/bin
SERVERS := frameworks llama prometheus redis6 skyrl

.PHONY: setup redis demo train test integration lint gpu-check bench pins check-pins

setup: redis .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	@sh scripts/make-venv.sh "$(PYTHON)"
	@sh scripts/install-torch.sh "$(TORCH)"
	@echo "Installing packages into .venv. The first time takes a few minutes."
	$(BIN)/pip install --quiet --use-pep517 --constraint constraints.txt --editable '.[local,tinker,documents,mcp,wandb,dev]'
	@touch $@

.venv/.integration: .venv/.installed
	$(BIN)/pip install --quiet --use-pep517 --constraint constraints.txt --editable '.[integration]'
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

gpu-check: .venv/.installed
	$(BIN)/python -m benchmarks gpu_check

bench: setup
	$(BIN)/python -m benchmarks $(ARGS)

# This does not depend on .venv/.installed, so that it can mend pins that do not install.
pins:
	@sh scripts/make-venv.sh "$(PYTHON)"
	$(BIN)/pip install --quiet packaging uv
	$(BIN)/python scripts/pins.py write $(ARGS)

check-pins: .venv/.installed
	$(BIN)/python scripts/pins.py check
