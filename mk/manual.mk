# The manual's commands and examples, run from its text on the fake driver.

.PHONY: test-manual

# gorgonia's page has every cgo package compiled again, so it runs beside the rest.
CI_TARGETS += test-manual
test-manual: .tools/venv/ready libs build/bin/gpupolicy build/fake/libcuda.so.1
	.tools/venv/bin/pytest -q python/tests/manual -k gorgonia & \
	.tools/venv/bin/pytest -q python/tests/manual -k 'not gorgonia'; rest=$$?; \
	wait $$! && exit $$rest
