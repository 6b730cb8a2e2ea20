PYTHON ?= python3
BIN := .venv/bin
RUNS := .venv/.runs
READY := .venv/.ready

.PHONY: demo test test-live test-heavy lint snapshots findings manifests scraped proofs
.PHONY: compilers source-builds census census-arm held-out against-uv sweep bench tail aged

$(RUNS): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

$(READY): $(RUNS)
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

demo: $(RUNS)
	$(BIN)/cudalock resolve examples/torch/spec.toml

test: $(READY)
	$(BIN)/pytest -q -n auto

# The real indexes and installers, with small packages.
test-live: $(READY)
	$(BIN)/pytest -q -m live

# Whole frameworks: about 20 GB of downloads.
test-heavy: $(READY)
	$(BIN)/pytest -q -m heavy

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

snapshots: $(READY)
	$(BIN)/pytest -q tests/locking/test_scenarios.py --update-snapshots

# The table in docs/findings.md.
findings: $(READY)
	$(BIN)/pytest -q tests/test_manual.py -k table_of_codes --update-snapshots

# All that is new, but for the proofs. REDIST names a folder or URL of NVIDIA's redistrib JSON.
manifests: scraped compilers source-builds

scraped: $(READY)
	$(BIN)/cudalock manifests update -o data/manifests $(if $(REDIST),--redist '$(REDIST)')

# It takes hours, and goes on from where it was stopped. RANKS names a list of PyPI's most
# downloaded projects, one a line.
proofs: $(READY)
	$(BIN)/python -m tools.measure_sdists
	$(BIN)/python -m tools.make_proofs build/proofs
	$(if $(RANKS),$(BIN)/python -m tools.measure_modules build/proofs '$(RANKS)')

held-out: $(READY)
	$(BIN)/python -m benchmarks.proving build/proving packages

compilers: $(READY)
	$(BIN)/python -m tools.measure_compilers

source-builds: $(READY)
	$(BIN)/python -m tools.measure_builds

census: $(READY)
	$(BIN)/python -m benchmarks.census build/census
	$(BIN)/python -m benchmarks.census_kernels build/census-kernels

# ROOT names a Debian root for arm64.
census-arm: $(READY)
	$(BIN)/python -m benchmarks.census_arm build/census-arm '$(ROOT)'

# PROJECTS names a folder of requirements files.
against-uv: $(READY)
	$(BIN)/python -m benchmarks.against_uv '$(PROJECTS)'

sweep: $(READY)
	$(BIN)/python -m benchmarks.sweep

bench: $(READY)
	$(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.loading

# PROJECTS may name a folder of more projects.
tail: $(READY)
	$(BIN)/python -m benchmarks.tail $(if $(PROJECTS),'$(PROJECTS)')

aged: $(READY)
	$(BIN)/python -m benchmarks.aged 6 --install
	$(BIN)/python -m benchmarks.aged 12 --install
