/* When the pairs of a multiclass fit share their classes' own blocks. See kernel/whole_matrix.h. */
#pragma once

#include "kernel/packed_rows.h"

typedef struct {
    double bytes, pair_bytes; /* of all the blocks, or zero if there are to be none; of one pair */
    int64_t probes[2];        /* the problems to judge by */
    float **by_start;         /* each block, at the place of its class's first member */
} class_blocks;

class_blocks svmc_plan_class_blocks(const svmc_problems *problems, const svmc_settings *settings,
                                    const layout *f);
/* Whether a problem with this many support vectors is solved sooner on its whole matrix. */
bool svmc_class_blocks_pay(const svmc_problems *problems, const layout *f, int64_t index,
                           int64_t support_count);
void svmc_compute_class_blocks(class_blocks *blocks, scope *memory, pool *threads,
                               const svmc_problems *problems, const packed_rows *p);
