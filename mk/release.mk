# What earlier releases promised, checked against their frozen fixtures: see docs/compatibility.md.

RELEASE_GUARD := internal/testing/release

.PHONY: test-release lint-release freeze-release

TEST_TARGETS += test-release
test-release: .tools/venv/ready libs build/bin/gpupolicy build/fake/libcuda.so.1
	go -C $(RELEASE_GUARD)/goapi test
	.tools/venv/bin/pytest $(RELEASE_GUARD)

# goapi is a module of its own, which lint-go does not reach.
LINT_TARGETS += lint-release
lint-release: .tools/bin/golangci-lint
	cd $(RELEASE_GUARD)/goapi && go mod tidy -diff && "$(abspath $<)" run

freeze-release: .tools/venv/ready
	$(if $(CHECKOUT),,$(error name a clean checkout of the release, as CHECKOUT=../release))
	PYTHONPATH=python/tests .tools/venv/bin/python $(RELEASE_GUARD)/freeze.py "$(CHECKOUT)"
