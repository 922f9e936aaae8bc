UV := .uv/bin/uv
BIN := .venv/bin
DEMO := runs/demo
# The slowest files run first, so that both processes finish together.
PYTEST := $(BIN)/python -m pytest tests/trainer tests --ignore tests/browser -n 2 --dist loadfile --no-loadscope-reorder

.PHONY: demo test integration-test browser-test lint pins

demo: .venv/installed
	@rm -rf $(DEMO)
	$(BIN)/python -m pipelines.reddit_pairs --input examples/reddit --output $(DEMO)/reddit
	$(BIN)/python -m pipelines.cornell_pairs --input examples/cornell --output $(DEMO)/cornell
	$(BIN)/python -m pipelines.glimpse_shards --input $(DEMO)/reddit $(DEMO)/cornell --output $(DEMO)/shards --unit word
	$(BIN)/python -m trainer.task --data $(DEMO)/shards --job_dir $(DEMO)/job --preset tiny --max_steps 300 --device cpu
	$(BIN)/python -m trainer.export --model $(DEMO)/job --output $(DEMO)/model
	$(BIN)/python -m trainer.chat --model $(DEMO)/model --seed 1 \
	    "What should I cook tonight?" "What should I cook tonight?" "I failed my driving test." "Where have you been?"

test: .venv/installed
	$(PYTEST) -m "not integration"

integration-test: .venv/installed
	$(PYTEST) -m integration

browser-test: .venv/installed
	$(BIN)/python -m pytest tests/browser

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Any python3 can install uv. It runs outside the checkout, where pyenv would demand the version in .python-version.
$(UV):
	cd / && python3 -m venv "$(CURDIR)/.uv"
	.uv/bin/python -m pip install --quiet uv

# uv finds or downloads the interpreter that .python-version names.
.venv/installed: requirements.txt .python-version | $(UV)
	$(UV) venv --quiet --clear .venv
	$(UV) pip sync --quiet --compile-bytecode --python .venv requirements.txt
	@touch $@

# Rewrites requirements.txt with the latest releases that setup.py allows.
pins: | $(UV)
	$(UV) pip compile --quiet --upgrade --extra dev --no-annotate --custom-compile-command "make pins" setup.py -o requirements.txt
