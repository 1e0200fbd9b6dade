# What can be checked of other CUDA toolkits with no card. PyPI has no nvcc for CUDA 12, so compilers come from
# conda-forge.

TOOLKITS ?= $(abspath $(BUILD))/toolkits
TOOLKIT_WHEELS_12.0 := nvidia-cuda-nvrtc-cu12==12.0.140 nvidia-nvjitlink-cu12==12.0.140
TOOLKIT_WHEELS_12.9 := nvidia-cuda-nvrtc-cu12==12.9.86 nvidia-nvjitlink-cu12==12.9.86
TOOLKIT_WHEELS_13.0 := nvidia-nvjitlink==13.0.88
TOOLKIT_WHEELS_13.1 := nvidia-cuda-nvrtc==13.1.115 nvidia-nvjitlink==13.1.115

.PHONY: test-toolkits toolkit-12 toolkit-13
test-toolkits:
	@mk/packages.sh install build test
	@$(AGAIN) --output-sync=target toolkit-12 toolkit-13

$(TOOLKITS)/%/compiler/bin/nvcc:
	@echo "Installing with micromamba into $(TOOLKITS)/$*/compiler: nvcc $*"
	@micromamba create -q -y -p $(TOOLKITS)/$*/compiler --override-channels -c conda-forge \
		cuda-version=$* cuda-nvcc-impl cuda-cudart-static

# Laid out as a toolkit's own folder.
$(TOOLKITS)/%/lib64:
	@echo "Installing with pip into $@: $(TOOLKIT_WHEELS_$*)"
	@$(PYTHON) -m pip install -q --root-user-action=ignore --no-deps --upgrade --target $@.new $(TOOLKIT_WHEELS_$*)
	@mv $@.new/nvidia/*/lib/*.so.* $@.new && mv $@.new $@

# Only the device code is under test, so the host's is not optimised.
toolkit-build-%: $(TOOLKITS)/%/compiler/bin/nvcc
	@$(MAKE) BUILD=$(BUILD)/cuda-$* NVCC=$< CUDA=yes CUDA_ARCHS=$(TOOLKIT_CARD) CFLAGS= OP_CFLAGS= op-tools >/dev/null

# Takes the version of the build, that of the libraries, that of an nvJitLink too old to use, and what to test.
toolkit_tests = GPUCOMM_TOOLKIT=$1 GPUCOMM_BUILD=$(abspath $(BUILD))/cuda-$1 CUDA_HOME=$(TOOLKITS)/$2 \
	GPUCOMM_OLDER_TOOLKIT=$(TOOLKITS)/$3 $(PYTHON) -m pytest -q -rfEs -m nvrtc $4 $(PYTEST_FLAGS)

# The oldest that is supported, and then its build with the last libraries of CUDA 12.
toolkit-build-12.0: TOOLKIT_CARD = 80
toolkit-12: toolkit-build-12.0 $(TOOLKITS)/12.0/lib64 $(TOOLKITS)/12.9/lib64
	@echo 'Tests with CUDA 12'
	@$(call toolkit_tests,12.0,12.0,12.0,tests/test_compile.py)
	@$(call toolkit_tests,12.0,12.9,12.0,tests/test_linking.py)

# A machine's own CUDA 13 may be on the library path, which comes before $CUDA_HOME.
toolkit-build-13.1: TOOLKIT_CARD = 103
toolkit-13: toolkit-build-13.1 $(TOOLKITS)/13.0/lib64 $(TOOLKITS)/13.1/lib64
	@echo 'Tests with CUDA 13'
	@LD_LIBRARY_PATH=$(TOOLKITS)/13.1/lib64 \
		$(call toolkit_tests,13.1,13.1,13.0,tests/test_compile.py tests/test_linking.py)
