VERSION := $(shell cat .python-version)
BIN := .venv/bin
MARKER := .venv/installed-$(VERSION)

.PHONY: demo test lint

demo: $(MARKER)
	$(BIN)/python tools/demo.py

test: $(MARKER)
	$(BIN)/python -m pytest $(PYTEST_ARGS)

lint: $(MARKER)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# The toolbox pulls in OpenCV twice. Where the build with a GUI cannot load, the other replaces it.
$(MARKER): pyproject.toml setup.py
	@$(BIN)/python -V 2>/dev/null | grep -qF 'Python $(VERSION).' || \
		{ python=$$(PYTHON='$(PYTHON)' sh tools/find_python.sh) && "$$python" -m venv --clear .venv; }
	$(BIN)/python -m pip install --quiet -e ".[all,dev]"
	$(BIN)/python -c 'import cv2' || $(BIN)/python -m pip install --force-reinstall --no-deps \
		"$$($(BIN)/python -m pip freeze | grep '^opencv-python-headless==')"
	touch $@
