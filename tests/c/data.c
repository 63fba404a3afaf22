#include "examples.h"

dataset make_dataset(int64_t rows, int64_t columns, int64_t classes, double density)
{
    dataset data = {
        rows, columns, classes, NEW(double, rows *columns), NEW(double, rows), NEW(double, rows)};
    double spread = 1 / sqrt(density * (double)columns);
    for (int64_t row = 0; row < rows; row++) {
        double *x = data.values + row * columns, sum = 0;
        for (int64_t column = 0; column < columns; column++) {
            double centre =
                1.5 * cos((double)column + 2 * M_PI * (double)(row % classes) / (double)classes);
            x[column] =
                uniform() < density ? (float)(spread * bell() + spread * spread * centre) : 0;
            sum += x[column];
        }
        data.targets[row] = 5 + 2 * sin(sum) + 0.3 * bell();
        data.weights[row] = row % 5 ? 1 : 0.5 + uniform();
    }
    return data;
}

svmc_matrix make_matrix(const double *values, int64_t rows, int64_t columns, int container)
{
    bool sparse = container == CSR || container == CSR_SINGLE;
    bool single = container == DENSE_SINGLE || container == CSR_SINGLE;
    int64_t stored = 0;
    for (int64_t cell = 0; cell < rows * columns; cell++)
        stored += !sparse || values[cell] != 0;
    void *kept = suite_memory((size_t)stored * (single ? sizeof(float) : sizeof(double)));
    int64_t *indptr = sparse ? NEW(int64_t, rows + 1) : NULL;
    int32_t *indices = sparse ? NEW(int32_t, stored) : NULL;
    for (int64_t cell = 0, at = 0; cell < rows * columns; cell++) {
        if (!sparse || values[cell] != 0) {
            if (single)
                ((float *)kept)[at] = (float)values[cell];
            else
                ((double *)kept)[at] = values[cell];
            if (sparse)
                indices[at] = (int32_t)(cell % columns);
            at++;
        }
        if (sparse)
            indptr[cell / columns + 1] = at;
    }
    return (svmc_matrix){rows, columns, kept, single, indptr, indices};
}

dataset allowed_by(kernel_kind kind, dataset data)
{
    const double *values = data.values;
    if (svmc_kernels[kind].flags & SVMC_NO_NEGATIVES) {
        data.values = NEW(double, data.rows *data.columns);
        for (int64_t cell = 0; cell < data.rows * data.columns; cell++)
            data.values[cell] = fabs(values[cell]);
    }
    return data;
}

svmc_kernel make_kernel(kernel_kind kind, const dataset *data)
{
    double squares = 0;
    for (int64_t cell = 0; cell < data->rows * data->columns; cell++)
        squares += data->values[cell] * data->values[cell];
    double gamma = (kind == KERNEL_SIGMOID ? 0.2 : 1) * (double)data->rows / squares;
    return (svmc_kernel){
        .kind = kind, .degree = 3, .gamma = gamma, .coef0 = kind == KERNEL_POLY ? 0.5 : -0.1};
}

static double kernel_value(const svmc_kernel *kernel, const double *x, const double *z,
                           int64_t columns)
{
    double product = 0, distance = 0, left = 0, right = 0, absolute = 0, chi2 = 0, least = 0;
    for (int64_t at = 0; at < columns; at++) {
        double gap = x[at] - z[at];
        product += x[at] * z[at], left += x[at] * x[at], right += z[at] * z[at];
        distance += gap * gap, absolute += fabs(gap), least += MIN(x[at], z[at]);
        chi2 += kernel->kind == KERNEL_CHI2 && gap ? gap * gap / (x[at] + z[at]) : 0;
    }
    switch (kernel->kind) {
    case KERNEL_LINEAR: return product;
    case KERNEL_POLY: return pow(kernel->gamma * product + kernel->coef0, (double)kernel->degree);
    case KERNEL_SIGMOID: return tanh(kernel->gamma * product + kernel->coef0);
    case KERNEL_RBF: return exp(-kernel->gamma * distance);
    case KERNEL_LAPLACIAN: return exp(-kernel->gamma * absolute);
    case KERNEL_CHI2: return exp(-kernel->gamma * chi2);
    case KERNEL_INTERSECTION: return least;
    case KERNEL_COSINE: return left && right ? product / sqrt(left * right) : 0;
    case KERNEL_TANIMOTO: return left + right ? product / (left + right - product) : 1;
    default: return (float)exp(-kernel->gamma * distance);
    }
}

double *naive_kernel(const svmc_kernel *kernel, const dataset *left, const dataset *right)
{
    int64_t columns = left->columns;
    double *values = NEW(double, left->rows * right->rows);
    for (int64_t i = 0; i < left->rows; i++)
        for (int64_t j = 0; j < right->rows; j++)
            values[i * right->rows + j] = left == right && j < i
                                              ? values[j * right->rows + i]
                                              : kernel_value(kernel, left->values + i * columns,
                                                             right->values + j * columns, columns);
    return values;
}
