#include "kernel/table.h"

#include <stddef.h>

#define DESCRIPTION(kind, name, inner, term, flags, ...) {name, inner, term, flags},
const kernel_entry svmc_kernels[] = {FOR_EACH_KERNEL(DESCRIPTION)};

const char *svmc_kernel_name(int kind, int *traits)
{
    if (kind < 0 || kind >= KERNEL_COUNT)
        return NULL;
    *traits = svmc_kernels[kind].flags | (svmc_kernels[kind].term == PRODUCT ? 0 : SVMC_SUMS_SIZES);
    return svmc_kernels[kind].name;
}

#define SCALES(kind, name, inner, term, flags, transform, diagonal, size, growth) \
    case KERNEL_##kind: return (row_scales){diagonal, size, growth};

row_scales svmc_scales_of(const svmc_kernel *k, double norm)
{
    switch (k->kind) {
        FOR_EACH_KERNEL(SCALES)
    }
    return (row_scales){NAN, NAN, NAN};
}
