/* Loops over a block of rows in their stored order. Part of momentum_loops.c. */

INLINE double sum_losses(storage form, const svmc_linear_problem *problem, const double *model,
                         double positive, int64_t start, int64_t end)
{
    const svmc_loss *loss = &problem->loss;
    double total = 0;
    for (int64_t row = start; row < end; row++) {
        const svmc_example *example = &problem->examples[row];
        double score =
            row_dot(form, row_of(form, &problem->X, row), model, 1) + model[problem->X.columns];
        double excess = excess_of(loss, score, target_of(loss, example->label, positive));
        total += example->weight * loss_at(loss, excess);
    }
    return total;
}

static double total_loss(const svmc_linear_problem *problem, const double *model, double positive,
                         int64_t start, int64_t end)
{
    return FOR_STORAGE(&problem->X, sum_losses, problem, model, positive, start, end);
}

INLINE void measure_rows(storage form, const svmc_linear_problem *problem, int64_t start,
                         int64_t end, double *along_center, double *squares)
{
    for (int64_t row = start; row < end; row++) {
        row_view x = row_of(form, &problem->X, row);
        along_center[row] = row_dot(form, x, problem->center, 1);
        STRIPED_SUM(squares[row], x.length, at,
                    values_at(form, x, at) * scaled_values_at(form, problem->preconditioner, x, at),
                    value_at(form, x, at) * scaled_value_at(form, problem->preconditioner, x, at));
    }
}

static void measure(const svmc_linear_problem *problem, int64_t start, int64_t end,
                    double *along_center, double *squares)
{
    FOR_STORAGE(&problem->X, measure_rows, problem, start, end, along_center, squares);
}
