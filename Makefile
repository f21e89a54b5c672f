PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
# One thread per worker, or the workers' torch thread pools oversubscribe the cores.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=logical --maxprocesses=8 --dist=loadfile

.PHONY: demo report pdf lint test test-all install

demo: $(INSTALLED)
	$(BIN)/python -m bench.run --method diffbrush --dataset demo --preset small --backbones imagenet

report: $(INSTALLED)
	$(BIN)/python -m bench.report --results results --out results/report

pdf: report
	cd results/report && pdflatex -interaction=batchmode -halt-on-error report.tex

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(PYTEST) -m 'not slow'

test-all: lint
	$(PYTEST)

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable '.[dev]'
	touch $@
