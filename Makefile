PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
TESTING := .venv/installed-for-tests

MODEL ?= demo
NAME ?= $(if $(filter demo,$(MODEL)),demo,model)
UPSCALER ?= compact
PORT ?= 8080

.PHONY: install java serve stop test test-hub soak lint lint-deploy loadtest bench reproduce

install: $(INSTALLED) $(TESTING)

$(INSTALLED): pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

# The reference for the Real-ESRGAN stage. Their own requirements would fetch torch a second time.
$(TESTING): $(INSTALLED)
	$(BIN)/pip install --quiet --no-deps --no-build-isolation basicsr==1.4.2 realesrgan==0.3.0
	touch $@

java:
	@sh deploy/ensure-java.sh

serve: $(INSTALLED) java
	$(BIN)/litebd archive --model "$(MODEL)" --name "$(NAME)" --export-path model_store --set "upscaler=$(UPSCALER)" $(ARGS)
	@$(BIN)/litebd stop >/dev/null
	$(BIN)/litebd serve "model_store/$(NAME).mar" --port $(PORT)

stop: $(INSTALLED)
	@$(BIN)/litebd stop

# The networks are small, so two processes of one thread are quicker than one of two.
test: install java
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

test-hub: install java
	$(BIN)/pytest -m hub $(ARGS)

soak: install java
	$(BIN)/pytest -m soak -s $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs npx, kubectl and kubernetes-validate.
lint-deploy:
	npx --yes dockerfile-utils@0.16.3 lint deploy/Dockerfile
	mkdir -p reports && kubectl kustomize deploy > reports/kubernetes.yaml
	kubernetes-validate --strict reports/kubernetes.yaml

loadtest: install java
	$(BIN)/python -m loadtest.compare $(ARGS)

bench: install
	test -d reports/subjects || $(BIN)/python -m loadtest.subjects
	$(BIN)/python -m loadtest.bench $(ARGS)

reproduce: $(INSTALLED)
	$(BIN)/litebd lab reproduce $(ARGS)
