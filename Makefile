PYTHON ?= python3
UV := .tools/bin/uv
READY := .venv/.ready

.PHONY: demo test lint format install

demo: $(READY)
	.venv/bin/contract-ops demo $(ARGS)

test: $(READY)
	.venv/bin/pytest --numprocesses auto --dist loadgroup $(ARGS)

lint: $(READY)
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports

format: $(READY)
	.venv/bin/ruff format
	.venv/bin/ruff check --fix

install: $(READY)

benchmark-%: $(READY)
	$(UV) run --frozen --group benchmarks python benchmarks/$*/run.py $(ARGS)

$(READY): pyproject.toml uv.lock | $(UV)
	$(UV) sync --frozen --compile-bytecode --python $(PYTHON)
	touch $@

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet uv
