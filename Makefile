PYTHON ?= python3
UV := .tools/bin/uv
SYNC := $(UV) sync --frozen --compile-bytecode --python $(PYTHON)
BASE := .venv/.base
READY := .venv/.ready

.PHONY: demo test lint format install

demo: $(BASE)
	.venv/bin/contract-ops demo $(ARGS)

test: $(READY)
	.venv/bin/pytest --numprocesses auto --dist loadgroup $(ARGS)

lint: $(READY)
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports
	@# radon's rank D is a cyclomatic complexity above 20. It lists such functions, but exits 0 either way.
	.venv/bin/radon cc --min D --show-complexity contract_ops > .venv/too-complex
	! grep . .venv/too-complex

format: $(READY)
	.venv/bin/ruff format
	.venv/bin/ruff check --fix

install: $(READY)

benchmark-%: $(READY)
	$(UV) run --frozen --group benchmarks python benchmarks/$*/run.py $(ARGS)

$(BASE): pyproject.toml uv.lock | $(UV)
	$(SYNC) --no-dev --inexact
	touch $@

$(READY): pyproject.toml uv.lock | $(UV)
	$(SYNC)
	touch $@ $(BASE)

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet uv
