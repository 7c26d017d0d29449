MODULES := $(patsubst %/go.mod,%,$(wildcard ./go.mod */go.mod */*/go.mod))
LINT_VERSION := v2.15.0
LINT := $(CURDIR)/.bin/$(LINT_VERSION)/golangci-lint

# each runs a command in every module, and stops at the first that fails.
each = @set -e; for m in $(filter-out $(SKIP),$(MODULES)); do echo "== $$m: $(1)"; (cd $$m && $(1)); done

.PHONY: test check cross lint pinned copies bench stress soak overload pin

PACKAGES := ./...

# make test FLAGS=-race SKIP=bench
test:
	$(call each,go test $(FLAGS) $(PACKAGES))

check:
	$(call each,go build -o /dev/null ./... && go vet ./...)

cross:
	GOOS=windows go vet ./...
	GOOS=darwin go vet ./...
	GOARCH=386 go vet ./...

# Builds each contrib module as its users get it: against the root that it requires.
pinned:
	scripts/pinned

# Follows the manual's steps for copying a package, and runs the copies' tests.
copies:
	@set -e; dir=$$(mktemp -d); trap 'rm -rf "$$dir"' EXIT; \
	sed 's|^module .*|module example.com/copies|' go.mod >"$$dir/go.mod"; cp go.sum "$$dir"; \
	for p in keyed bulkhead; do scripts/copy $$p "$$dir/$$p"; done; go -C "$$dir" test ./...

lint: $(LINT)
	$(call each,$(LINT) run ./...)

$(LINT):
	GOBIN=$(dir $(LINT)) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

# make bench FLAGS='-all -run keyed'; make bench FLAGS='-docs ../docs'
bench:
	cd bench && go run ./report $(FLAGS)

MINUTES := 10

# Every module but bench, again and again with new seeds; then a long Kafka run and the soaks.
stress:
	scripts/stress $(MINUTES) $(filter-out bench,$(MODULES))
	go -C contrib/kafka test -race -count=1 -timeout=30m -run=^TestChaos$$ . -chaos=100
	$(MAKE) soak

soak:
	go test -race -count=1 -timeout=0 -v -run=^TestSoak ./examples/overview -soak=$(MINUTES)m

# Every overload scenario against its target, or its floor if it is a known miss.
overload:
	go -C bench test -count=1 -timeout=1h ./overload -args -extra

# After a commit that changes what a contrib module needs from the root.
pin:
	scripts/pin
