# `make demo` and `make test` set up .venv by themselves. PYTHON must be 3.11 or later.
PYTHON ?= python3
BIN = .venv/bin
SAMPLE = latentdyn/datasets/co2.csv

.PHONY: demo test lint docs pages figures examples

demo: .venv/installed
	mkdir -p out
	$(BIN)/latentdyn fit $(SAMPLE) -o out/co2.ldm --horizon 4y
	$(BIN)/latentdyn forecast out/co2.ldm $(SAMPLE) -o out/co2.csv --plot out/co2.png
	$(BIN)/latentdyn describe out/co2.ldm $(SAMPLE) --plot out/co2_components.png
	@echo "See out/co2.csv, out/co2.png and out/co2_components.png"

test: .venv/developing
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal

lint: .venv/developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/developing
	PYTHONPATH=docs/tools $(BIN)/zensical build --clean --strict
	@echo "To read it with its search, run: $(PYTHON) -m http.server -b localhost -d site"

# Runs the code in the README, the manual and the gallery, and checks the results that they show.
pages: .venv/developing
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 -m pages tests/project

# Draws every picture of the manual again, or those of: make figures ONLY="sde.png law.png"
figures: .venv/developing
	$(BIN)/python docs/tools/draw.py $(ONLY)

# A short form of each example, to show that it runs. Their figures need the full length.
examples: .venv/installed
	$(BIN)/python examples/sde.py --steps 2
	$(BIN)/python examples/events.py --steps 2
	$(BIN)/python examples/attractor.py --steps 2
	$(BIN)/python examples/physics.py --steps 2 --seeds 0
	$(BIN)/python examples/spirals.py --steps 2 --observed 30 --seeds 0
	$(BIN)/python examples/prior.py --steps 2
	$(BIN)/python examples/flows.py --steps 2 --sizes 2
	rm -rf out/noise && $(BIN)/python tests/write_idx.py out/noise
	$(BIN)/python examples/mnist.py out/noise --epochs 10 --out out/noise

.venv/installed: setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

.venv/developing: .venv/installed
	$(BIN)/pip install -q -c constraints.txt -e ".[dev]"
	touch $@
