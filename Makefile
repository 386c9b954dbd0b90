PYTHON ?= python3
DATA ?= ../shared/data
BIN := $(CURDIR)/.venv/bin
INSTALLED := .venv/.installed
VIEW := build/view
PEERS := eagerpy foolbox==3.3.4 pyautoattack==0.2.0 torchattacks==3.5.1 \
	imagecorruptions imageio kornia kornia_rs lazy_loader opencv-python-headless scikit-image tifffile

# The tests start many processes, and each would compile its modules anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test lint view peers generated use-cases

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(PIP_OPTIONS) --constraint constraints.txt --editable ".[art,dask,debiai,dev,hub,keras,server]"
	touch $@

demo: install
	$(BIN)/proofmark demo

test: install
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadgroup --no-loadscope-reorder

lint: install view
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd $(VIEW) && $(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache -p proofmark
	cd $(VIEW) && $(BIN)/lint-imports --config ../../pyproject.toml --no-cache

# docs/use-cases.md says what DATA holds. ONLY="text acasxu" runs some of them.
use-cases: install
	$(BIN)/python benchmarks/use_cases.py $(DATA) --only $(ONLY)

# The files that the code describes. Tests say when one is outdated.
generated: install
	$(BIN)/proofmark schema > docs/spec.schema.json
	$(BIN)/proofmark formats docs/schemas
	$(BIN)/python -m proofmark.conf.method_table docs/methods.md

# mypy and import-linter cannot follow setuptools' package-dir, so they read a tree of links.
view:
	mkdir -p $(VIEW)/proofmark
	find $(VIEW)/proofmark -xtype l -delete
	ln -sf $(addprefix $(CURDIR)/,$(wildcard proofmark/*.py) proofmark/commands components conf deployments flows tasks) $(VIEW)/proofmark/

# The benchmarks' peers pin versions that clash with ours, so they are installed apart.
peers: install
	$(BIN)/pip install --quiet --no-deps --upgrade --target build/peers $(PEERS)
