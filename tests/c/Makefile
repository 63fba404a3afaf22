# The C checks. Each target builds with warnings as errors, then runs the tests where it can.
#   make -j2 -C tests/c [gcc clang asan tsan aarch64 macos] [SUITES="cache faults"]
ROOT := ../..
BUILD := $(ROOT)/build/c
ZIG ?= python3 -m ziglang

CORE := $(wildcard $(ROOT)/csrc/*.c $(ROOT)/csrc/simd/*.c)
OTHERS := $(filter-out $(CORE),$(wildcard $(ROOT)/csrc/*/*.c))
TESTS := $(wildcard $(ROOT)/tests/c/*.c)

# The floating-point flags are those of setup.py.
FLAGS := -std=gnu11 -pthread -ffp-contract=off -fno-math-errno -fno-trapping-math \
	-Wall -Wextra -Werror -I$(ROOT)/csrc
# The library gets its memory, threads and time from system.c, which can refuse or hasten them.
HOOKS := $(foreach name,malloc free pthread_create clock_gettime,-D$(name)=hooked_$(name))
SANITIZED := -O1 -g -fno-omit-frame-pointer -fno-sanitize-recover=all

VARIANTS := gcc clang asan tsan aarch64 macos-arm64 macos-x86_64
compile.gcc := gcc -O3
compile.clang := clang -O3
compile.asan := clang $(SANITIZED) -fsanitize=address,undefined
compile.tsan := clang $(SANITIZED) -fsanitize=thread
compile.aarch64 := aarch64-linux-gnu-gcc -O3 -static -DTHINNING=19
compile.macos-arm64 := $(ZIG) cc -target aarch64-macos -O2 -g0
compile.macos-x86_64 := $(ZIG) cc -target x86_64-macos -O2 -g0
runner.aarch64 := qemu-aarch64

.PHONY: all macos $(VARIANTS)
.DELETE_ON_ERROR:
all: $(VARIANTS)
macos: macos-arm64 macos-x86_64

objects = $(patsubst $(ROOT)/%.c,$(BUILD)/$(1)/%.o,$(2))

define variant
$(BUILD)/$(1)/%.o: $(ROOT)/%.c Makefile
	@mkdir -p $$(@D)
	@$$(compile.$(1)) $$(FLAGS) $$(if $$(filter $$<,$$(CORE)),$$(HOOKS)) -MMD -MP -c $$< -o $$@

$(BUILD)/$(1)/run: $(call objects,$(1),$(CORE) $(TESTS))
	@$$(compile.$(1)) -pthread $$^ -lm -o $$@

$(1): $(BUILD)/$(1)/run $(if $(filter %san,$(1)),,$(call objects,$(1),$(OTHERS)))
	$(if $(filter macos-%,$(1)),@echo "$(1): compiled and linked",$$(runner.$(1)) $$< $$(SUITES))

-include $(patsubst %.o,%.d,$(call objects,$(1),$(CORE) $(OTHERS) $(TESTS)))
endef

$(foreach name,$(VARIANTS),$(eval $(call variant,$(name))))
