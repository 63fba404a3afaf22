/* The loops of momentum SGD.
 *
 * A step changes only the weights of its row's entries, and only if the row has a loss. All other
 * movement, from momentum and the penalty, is one linear map of (weight, velocity), which is
 * applied when a weight is next needed. timestamps.h and eigenmodes.h are two ways to do so.
 *
 * Centering would fill a sparse row, so within a segment the true weights are the stored ones less
 * `shift` times the preconditioned center, and `center_product` is their dot product with the
 * center. Both follow the same map as any weight. */
#include "base/matrix.h"
#include "loops.h"

#include "simd/rows.h"
#include "runner.h"

#include "eigenmodes.h"
#include "scans.h"
#include "timestamps.h"

/* Arguments come by value, so that the compiler knows that no store to a weight changes them. */
static void run_with_timestamps(pool *threads, svmc_linear_problem problem, svmc_descent descent,
                                segment part, const member *one)
{
    FOR_STORAGE(&problem.X, timestamped_steps, threads, &problem, &descent, &part, one);
}

INLINE void eigenbasis_batch(storage form, pool *threads, const svmc_linear_problem *problem,
                             const svmc_descent *descent, const segment *part, const member *batch,
                             int size)
{
    if (size == 1)
        eigenbasis_steps(form, 1, threads, problem, descent, part, batch, 1);
    else
        eigenbasis_steps(form, BATCH, threads, problem, descent, part, batch, size);
}

static void run_in_eigenbasis(pool *threads, svmc_linear_problem problem, svmc_descent descent,
                              segment part, const member *batch, int size)
{
    if (problem.X.single)
        eigenbasis_batch((storage){1, 1}, threads, &problem, &descent, &part, batch, size);
    else
        eigenbasis_batch((storage){1, 0}, threads, &problem, &descent, &part, batch, size);
}

DEFINE_LOOPS(momentum_loops, momentum) = {run_with_timestamps, run_in_eigenbasis, total_loss,
                                          measure};
