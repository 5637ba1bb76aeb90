.PHONY: test-gpu-against-sim bench-replay

GPU_TARGETS += test-gpu-against-sim
test-gpu-against-sim:
	GPUPOLICY_TEST_GPU=1 go test -count 1 -v -run OnARealCard ./internal/scenario/replay

bench-replay:
	go test -run '^$$' -bench 'SnapshotAgainstPickleLoad|MillionAllocations' -benchtime 3x -timeout 20m ./cmd/gpupolicy

# The report's page in a real browser. Plain go test skips this.
.PHONY: browser test-page
browser:
	command -v chromium || { apt-get update -qq && apt-get install -qq --no-install-recommends chromium fonts-dejavu-core; } >/dev/null

CI_TARGETS += test-page
test-page: browser
	GPUPOLICY_TEST_BROWSER=chromium go test -count 1 -run InABrowser ./internal/scenario/render

# Generated workloads under lazyinit and under the models of PyTorch's allocator. VERSUS=-h lists the flags.
.PHONY: bench-versus
bench-versus:
	@go run ./internal/testing/workloads/versus $(VERSUS)
