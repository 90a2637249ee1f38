SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.DEFAULT_GOAL := help

# As in hack/lib.sh, so that the targets and the scripts share compiled packages.
export CGO_ENABLED := 0
export GOFLAGS := $(filter-out -trimpath,$(shell go env GOFLAGS)) -trimpath

CONTROLLER := bin/cloud-controller-manager
# These packages start first, so that no core idles at the end.
SLOWEST := ./e2e ./provider/gce/internal/histories ./provider/gce/internal/services
# The race detector makes these take minutes, so only soak runs them under it.
# A few random histories cover the same code under it, crashes included.
SWEEPS := '^(TestCrashSweep|TestDeletionAfterACrashLeavesNothing)$$'
# These packages start an API server or a lab.
CLUSTERS := '/e2e(/(chart|cluster|images|metal|tutorials))?$$'
# An assignment of its own, so that a failed download stops the recipe.
WITH_CONTROL_PLANE := KUBEBUILDER_ASSETS="$$(hack/control-plane.sh)"; export KUBEBUILDER_ASSETS;
# Only make's command line can name a real project. A variable of the environment cannot.
CONFORMANCE_ARGS := $(if $(filter command line,$(origin ARGS)),$(ARGS))

.PHONY: help
help: ## List these targets.
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-18s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

.PHONY: build
build: ## Build every program into bin/.
	go build -o bin/ ./cmd/...

.PHONY: lint
lint: ## Run gofmt, go vet and golangci-lint, and check that nothing released is broken.
	@hack/lint.sh

.PHONY: check
check: lint ## Lint, and run the tests that need no cluster. This is the quick one.
	@HELM="$$(hack/helm.sh)" RAPID_CHECKS=20 go test -skip $(SWEEPS) $$(go list ./... | grep -vE $(CLUSTERS))

.PHONY: test
test: ## Run every test. With CI=true a skip is a failure.
	@$(WITH_CONTROL_PLANE) HELM="$$(hack/helm.sh)" RAPID_CHECKS=5 hack/test.sh -skip $(SWEEPS) $(SLOWEST) $$(go list ./... | grep -vE '/e2e/(metal|images)$$')
	@# The sweeps and the histories run on virtual time, so they can take what the lab leaves of the processor.
	@GOGC=400 nice -n 19 go test -timeout=30m -run $(SWEEPS)'|TestRandomHistories' \
		./provider/gce/internal/services ./provider/gce/internal/histories & \
		status=0; hack/progress.sh "Testing bare metal in the lab, beside the crash sweeps and the random histories." hack/lab.sh test || status=$$?; wait $$!; exit $$status

.PHONY: e2e-metal
e2e-metal: ## Test Services on real keepalived and both data planes, under QEMU if this kernel will not do.
	@hack/lab.sh test -test.run='TestAgent|TestServices|TestNftables(BGP|Networks|Takeover)?$$|TestVRRP'

.PHONY: e2e-control-plane
e2e-control-plane: ## Test the control plane's VIP in the same lab.
	@hack/lab.sh test -test.run='Test(Nftables)?ControlPlane'

.PHONY: e2e-cluster
e2e-cluster: ## Install the images on real kubelets, under QEMU. It needs root.
	@hack/cluster.sh

.PHONY: bench-metal
bench-metal: ## Measure moves, speed and scale in the same lab. MEASURE=moves,speed runs a part.
	@hack/lab.sh bench $${MEASURE:+-measure "$$MEASURE"}
	@[[ -n $${MEASURE:-} ]] || hack/lab.sh bench-ipvs

.PHONY: bench-takeover
bench-takeover: ## Measure the gaps of a takeover from MetalLB, and of a failover with BGP, against their targets.
	@hack/lab.sh test -test.run='TestNftables(Takeover|BGP)' -targets

.PHONY: demo-metal
demo-metal: ## Pull the plug on a director under traffic, in network namespaces. It needs root.
	@hack/lab.sh demo

.PHONY: soak
soak: ## Run the crash sweeps under the race detector, and the property test on 10,000 histories.
	@# hack/test.sh says why -cpu=1.
	CGO_ENABLED=1 go test ./provider/gce/internal/services -race -cpu=1 -run $(SWEEPS) -timeout=0
	go test ./provider/gce/internal/histories -run TestRandomHistories -rapid.checks=10000 -timeout=0

.PHONY: demo
demo: $(CONTROLLER) bin/demo ## Kill the controller, and move a Service to endpoint groups, under traffic. SERVICE=file.yaml uses your Service; KEEP=1 stays up.
	@$(WITH_CONTROL_PLANE) exec bin/demo -controller $(CONTROLLER) \
		$${SERVICE:+-service "$$SERVICE"} $(if $(filter 1,$(KEEP)),-keep)

.PHONY: tutorial
tutorial: $(CONTROLLER) bin/demo ## Open the shell of docs/tutorials/gce.md, beside a cluster on the fake cloud.
	@go build -o bin/ ./cmd/holdfast
	@$(WITH_CONTROL_PLANE) exec bin/demo -controller $(CONTROLLER) -tutorial

.PHONY: tutorial-metal
tutorial-metal: ## Open the shell of docs/tutorials/bare-metal.md, beside three directors. It needs root.
	@hack/lab.sh tutorial

.PHONY: bench
bench: $(CONTROLLER) bin/bench ## Measure time, cloud calls and memory on the fake cloud. SCENARIOS=small,groups runs a part.
	@$(WITH_CONTROL_PLANE) exec bin/bench -controller $(CONTROLLER) $${SCENARIOS:+-scenarios "$$SCENARIOS"}

.PHONY: conformance
conformance: $(CONTROLLER) bin/conformance ## Check the fake's readings and the edit table. ARGS=-help says how to use a real project.
	@$(if $(findstring -project,$(CONFORMANCE_ARGS)),,$(WITH_CONTROL_PLANE)) exec bin/conformance -controller $(CONTROLLER) $(CONFORMANCE_ARGS)

.PHONY: generate
generate: ## Rewrite the plain manifests, the chart's alerts and docs/reference/names.md.
	{ echo '# Copied from deploy/alerts.yaml by make generate.'; cat deploy/alerts.yaml; } >deploy/chart/alerts.yaml
	for provider in gce metal metal-bgp; do text="$$(hack/manifest.sh $$provider)"; echo "$$text" >deploy/$$provider.yaml; done
	go run ./hack/reference

.PHONY: dist
dist: ## Build static programs into dist/. PLATFORMS=linux/amd64 builds fewer; VERSION=v1.2.3 is their stamp.
	@hack/dist.sh

.PHONY: images
images: ## Build both images as archives in dist/. VERSION=v1.2.3 is their tag; REGISTRY=host/path pushes them.
	@hack/images.sh

.PHONY: release
release: ## Build the programs, images, chart, SBOMs and checksums of VERSION=v1.2.3 into dist/release.
	@hack/release.sh

.PHONY: clean
clean: ## Remove bin/ and dist/.
	rm -rf bin dist

# go build knows what is stale, so it always runs.
.PHONY: $(CONTROLLER) bin/demo bin/bench bin/conformance
$(CONTROLLER):
	@echo "Building $@; a first build takes several minutes."
	@go build -o $@ ./cmd/$(@F)

bin/demo bin/bench bin/conformance:
	@go build -o $@ ./e2e/cmd/$(@F)
