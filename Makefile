SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.DEFAULT_GOAL := help

CONTROLLER := bin/cloud-controller-manager
# An assignment of its own, so that a failed download stops the recipe.
WITH_CONTROL_PLANE := KUBEBUILDER_ASSETS="$$(hack/control-plane.sh)"; export KUBEBUILDER_ASSETS;

.PHONY: help
help: ## List these targets.
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-8s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

.PHONY: build
build: ## Build every program into bin/.
	go build -o bin/ ./cmd/...

.PHONY: lint
lint: ## Run gofmt, go vet and golangci-lint.
	@hack/lint.sh

.PHONY: test
test: ## Run every test under the race detector. With CI=true a skip is a failure.
	@$(WITH_CONTROL_PLANE) hack/test.sh ./...

.PHONY: soak
soak: ## Run the property test on 10,000 random histories.
	go test ./provider/gce/internal/services -run TestRandomHistories -rapid.checks=10000 -timeout=0

.PHONY: demo
demo: $(CONTROLLER) bin/demo ## Kill the controller under traffic. SERVICE=file.yaml uses your Service; KEEP=1 stays up.
	@$(WITH_CONTROL_PLANE) exec bin/demo -controller $(CONTROLLER) \
		$${SERVICE:+-service "$$SERVICE"} $(if $(filter 1,$(KEEP)),-keep)

.PHONY: bench
bench: $(CONTROLLER) bin/bench ## Measure time, cloud calls and memory on the fake cloud.
	@$(WITH_CONTROL_PLANE) exec bin/bench -controller $(CONTROLLER)

.PHONY: clean
clean: ## Remove bin/.
	rm -rf bin

# go build knows what is stale, so it always runs.
.PHONY: $(CONTROLLER) bin/demo bin/bench
$(CONTROLLER):
	@echo "Building $@; a first build takes several minutes."
	@go build -o $@ ./cmd/$(@F)

bin/demo bin/bench:
	@go build -o $@ ./e2e/cmd/$(@F)
