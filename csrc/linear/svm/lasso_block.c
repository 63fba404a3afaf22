#include "linear/svm/lasso_block.h"

enum { MOST_ROUNDS = 2 };

static void multiply(void *context, const double *vector, double *out)
{
    const lasso_block *b = context;
    const column_lasso *whole = b->whole;
    memset(whole->image, 0, (size_t)whole->rows * sizeof(double));
    for (int32_t at = 0; at < b->count; at++)
        add_column(whole, b->members[at], vector[at], whole->image);
    for (int32_t at = 0; at < b->count; at++)
        out[at] = column_dot(whole, b->members[at], whole->image);
}

bool svmc_form_lasso_block(problem *p, const column_lasso *whole, int32_t *places, lasso_block *b)
{
    b->whole = whole;
    b->count = svmc_choose_block(p->fit, p->shape.slope * p->sums.count, whole->curvatures,
                                 whole->columns, b->members);
    if (!b->count)
        return false;
    for (int32_t at = 0; at < b->count; at++) {
        p->block_columns[at] = whole->copy->columns[b->members[at]];
        b->penalties[at] = whole->penalties[b->members[at]];
    }
    b->q = (quadratic_lasso){
        .d = p->d,
        .hessian = &p->hessian,
        .scale = p->shape.slope,
        .x = b->x,
        .gradient = b->gradient,
        .moved = b->moved,
        .penalties = b->penalties,
        .factor = &p->factor,
        .work = b->work,
        .support = b->support,
        .multiply = multiply,
        .context = b,
        .deadline = whole->deadline,
        .most_rounds = MOST_ROUNDS,
    };
    return svmc_form_partial_hessian(p, p->block_columns, b->count, places) &&
           svmc_cholesky_reserve(&p->factor, &p->memory, p->d->threads, b->count) &&
           !pool_failed(p->d->threads);
}

void svmc_solve_lasso_block(lasso_block *b)
{
    const column_lasso *whole = b->whole;
    for (int32_t at = 0; at < b->count; at++) {
        int32_t j = b->members[at];
        b->x[at] = whole->x[j];
        b->gradient[at] = whole->gradient[j] + column_dot(whole, j, whole->scores);
        b->moved[at] = 0;
    }
    svmc_solve_quadratic_lasso(&b->q);
    for (int32_t at = 0; at < b->count; at++) {
        int32_t j = b->members[at];
        whole->x[j] = b->x[at];
        whole->moved[j] += b->moved[at];
        add_column(whole, j, b->moved[at], whole->scores);
    }
}

void svmc_precondition_lasso_block(const lasso_block *b, const double *vector, double *out)
{
    double packed[LARGEST_BLOCK];
    for (int32_t at = 0; at < b->count; at++)
        packed[at] = vector[b->members[at]];
    svmc_apply_support_factor((void *)&b->q, packed, packed);
    for (int32_t at = 0; at < b->count; at++)
        out[b->members[at]] = packed[at];
}
