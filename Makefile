BIN := .venv/bin

MODEL ?= demo
NAME ?= $(if $(filter demo,$(MODEL)),demo,model)
UPSCALER ?= compact
PORT ?= 8080

.PHONY: install install-serving java serve stop test test-hub soak lint lint-deploy loadtest bench reproduce

install:
	@sh scripts/environment.sh testing

install-serving:
	@sh scripts/environment.sh serving

java:
	@sh deploy/ensure-java.sh

serve: install-serving java
	$(BIN)/litebd archive --model "$(MODEL)" --name "$(NAME)" --export-path model_store --set "upscaler=$(UPSCALER)" $(ARGS)
	@$(BIN)/litebd stop >/dev/null
	$(BIN)/litebd serve "model_store/$(NAME).mar" --port $(PORT)

stop:
	@if [ -x $(BIN)/litebd ]; then $(BIN)/litebd stop; else echo "Nothing is installed here."; fi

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

reproduce: install
	$(BIN)/litebd lab reproduce $(ARGS)
