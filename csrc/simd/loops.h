/* Compiles every loop body for the instruction set and width that the including stub names. */
#include "dispatch.h"
#include "vector.h"

#include "panels.h"
#include "products.h"
#include "smo.h"
#include "tiles.h"

const tile_loops BY_WIDTH(TABLE(float_tiles), TABLE(double_tiles)) = {
    REAL_BYTES, load_point, pack, multiply, evaluate, accumulate, gather, smo,
};

#if REAL_BYTES == 8
#include "scans.h"

const scan_loops TABLE(scans) = {
    LANES,       profile,     symmetry, norms, add_point,  rank,      extremes,
    count_above, mark_needed, partner,  dot,   add_scaled, ramp_sums, logistic,
};
#endif

VECTOR_END
