# docs/contributing.md describes each target.

export PATH := $(CURDIR)/.testbed/conda/bin:$(PATH)

RUN ?= .
FUZZTIME ?= 30s
PACKAGES ?= ./...
KILL_ROUNDS ?= 200
WIPE_ROUNDS ?= 50
CLUSTER_ROUNDS ?= 100
SEEDS ?= 20000
CLUSTER_SEEDS ?= 2000
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null)
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64

PRODUCT = $$(go list ./... | grep -v /itest)

.PHONY: test race lint api testbed itest fuzz soak bench dist

test:
	go test ./...

# The integration tests run the product in a process of its own, out of the detector's sight.
race:
	CGO_ENABLED=1 go test -race -short $(PRODUCT)

# The macOS build is thrown away, so it is not optimised.
lint:
	@files=$$(gofmt -l $$(go list -f '{{.Dir}}' ./... | sed 's|$$|/*.go|')) && test -z "$$files" || { echo "needs gofmt: $$files"; exit 1; }
	go vet ./...
	GOOS=darwin GOARCH=arm64 go build -gcflags='all=-N -l -dwarf=false' $(PRODUCT)
	golangci-lint run ./...

api:
	go test -count=1 -run TestListing ./internal/goapi -add

testbed:
	.ci/install

itest:
	go test -count=1 -v -parallel 4 -timeout 15m -run '$(RUN)' ./itest/...

fuzz:
	@set -e; for package in $$(go list $(PACKAGES)); do \
		targets=$$(go test -list '^Fuzz' $$package); \
		for target in $$(echo "$$targets" | grep '^Fuzz'); do \
			echo "=== $$package $$target"; \
			go test -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 10x $$package; \
		done; \
	done

soak:
	go test -count=1 -timeout 0 ./internal/engine/simulation -seeds $(SEEDS) -mutants
	go test -count=1 -timeout 0 ./internal/replication -seeds $(SEEDS) -mutants
	go test -count=1 -timeout 0 ./internal/cluster/simulation -seeds $(CLUSTER_SEEDS) -mutants
	ITEST_REQUIRE=1 go test -count=1 -v -timeout 0 -run 'TestKillUnderLoad' ./itest \
		-kill-rounds $(KILL_ROUNDS) -wipe-rounds $(WIPE_ROUNDS)
	ITEST_REQUIRE=1 go test -count=1 -v -timeout 0 -run 'TestClusterKeepsItsHistory' ./itest -cluster-rounds $(CLUSTER_ROUNDS)

bench:
	mkdir -p .testbed/bench
	ITEST_REQUIRE=1 go test -v -run '^$$' -bench '$(RUN)' -benchtime 1x -timeout 0 ./itest/bench -out '$(CURDIR)/.testbed/bench'
	ITEST_REQUIRE=1 go test -run '^$$' -bench CompactionOnMinIO -benchtime 1x -timeout 0 ./retention -keys 20000000

dist:
	@.ci/dist '$(VERSION)' $(PLATFORMS)
