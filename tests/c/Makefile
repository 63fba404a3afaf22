# The C checks. Each target builds with warnings as errors, then runs the tests where it can.
#   make -j2 -C tests/c [gcc clang asan tsan aarch64 macos] [SUITES="cache faults"]
ROOT := ../..
BUILD := $(ROOT)/build/c
ZIG ?= python3 -m ziglang

SOURCES := $(shell find $(ROOT)/csrc -name '*.c')
LOOPS := $(filter %_loops.c,$(SOURCES))
TESTS := $(wildcard $(ROOT)/tests/c/*.c)

# The floating-point flags are those of setup.py.
FLAGS := -std=gnu11 -pthread -ffp-contract=off -fno-math-errno -fno-trapping-math \
	-Wall -Wextra -Wno-unused-parameter -Wno-missing-field-initializers -Werror \
	-I$(ROOT)/csrc -I$(ROOT)/csrc/include
# The library gets its memory, threads and time from system.c, which can refuse or hasten them.
HOOKED := $(filter-out %/platform.c,$(SOURCES))
HOOKS := $(foreach name,malloc calloc free svmc_thread_start svmc_monotonic_seconds,-D$(name)=hooked_$(name))
SANITIZED := -O1 -g -fno-omit-frame-pointer -fno-sanitize-recover=all

VARIANTS := gcc clang asan tsan aarch64 macos-arm64 macos-x86_64
compile.gcc := gcc -O3
compile.clang := clang -O3
compile.asan := clang $(SANITIZED) -fsanitize=address,undefined -DMOST_EXPECTED_PAGES=0
compile.tsan := clang $(SANITIZED) -fsanitize=thread
compile.aarch64 := aarch64-linux-gnu-gcc -O3 -static -DTHINNING=19
compile.macos-arm64 := $(ZIG) cc -target aarch64-macos -O2 -g0
compile.macos-x86_64 := $(ZIG) cc -target x86_64-macos -O2 -g0
runner.aarch64 := qemu-aarch64

.PHONY: all macos prefixes $(VARIANTS)
.DELETE_ON_ERROR:
all: $(VARIANTS) prefixes
macos: macos-arm64 macos-x86_64

# As in setup.py, each file of loops is compiled once for every instruction set.
ISAS := baseline avx2 avx512
bytes.baseline := 16
bytes.avx2 := 32
bytes.avx512 := 64
objects = $(patsubst $(ROOT)/%.c,$(BUILD)/$(1)/%.o,$(filter-out $(LOOPS),$(SOURCES)) $(TESTS)) \
	$(foreach isa,$(ISAS),$(patsubst $(ROOT)/%.c,$(BUILD)/$(1)/%.$(isa).o,$(LOOPS)))

define loops
$(BUILD)/$(1)/%.$(2).o: $(ROOT)/%.c Makefile
	@mkdir -p $$(@D)
	@$$(compile.$(1)) $$(FLAGS) -DSVMC_ISA_NAME=$(2) -DVECTOR_BYTES=$(bytes.$(2)) -MMD -MP -c $$< -o $$@
endef

define variant
$(BUILD)/$(1)/%.o: $(ROOT)/%.c Makefile
	@mkdir -p $$(@D)
	@$$(compile.$(1)) $$(FLAGS) $$(if $$(filter $$<,$$(HOOKED)),$$(HOOKS)) -MMD -MP -c $$< -o $$@

$(BUILD)/$(1)/run: $(call objects,$(1))
	@$$(compile.$(1)) -pthread $$^ -lm -o $$@

$(1): $(BUILD)/$(1)/run
	$(if $(filter macos-%,$(1)),@echo "$(1): compiled and linked",$$(runner.$(1)) $$< $$(SUITES))

-include $(patsubst %.o,%.d,$(call objects,$(1)))
endef

$(foreach name,$(VARIANTS),$(eval $(call variant,$(name))))
$(foreach name,$(VARIANTS),$(foreach isa,$(ISAS),$(eval $(call loops,$(name),$(isa)))))

# Lists any external symbol of the library that lacks the prefix, and then fails.
prefixes: $(BUILD)/gcc/run
	@! nm -g --defined-only $(filter $(BUILD)/gcc/csrc/%,$(call objects,gcc)) | grep ' ' | grep -v ' svmc_'
