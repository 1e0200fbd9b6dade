# The soak test: 10 minutes on the cpu back end and, where there is a card, 2 on cuda. SOAK_SECONDS= sets both.

.PHONY: soak
soak:
	@mk/packages.sh install build test
	@$(AGAIN) daemon
	@set -e; for backend in $(BACKENDS); do \
		seconds=600; [ $$backend = cpu ] || seconds=120; \
		GPUCOMM_BUILD=$(abspath $(BUILD)) GPUCOMM_BACKEND=$$backend GPUCOMM_SANITIZE=$(SANITIZE) \
			SOAK_SECONDS=$(or $(SOAK_SECONDS),$$seconds) $(PYTHON) -m pytest tests/soak -q -s -rfEs; \
	done
