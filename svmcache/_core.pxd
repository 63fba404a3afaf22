from libc.stdint cimport int32_t, int64_t

from svmcache._bridge cimport svmc_error, svmc_matrix, svmc_runtime


cdef extern from "svmcache.h" nogil:
    ctypedef struct svmc_profile:
        int64_t nonzeros
        double shift, sum, squares
    ctypedef struct svmc_symmetry:
        double largest, asymmetry
    svmc_error svmc_profile_matrix(const svmc_runtime *, const svmc_matrix *, svmc_profile *)
    svmc_error svmc_measure_symmetry(const svmc_runtime *, const svmc_matrix *, svmc_symmetry *)

    ctypedef int svmc_kernel_kind
    ctypedef int svmc_formulation
    ctypedef struct svmc_kernel:
        svmc_kernel_kind kind
        int64_t degree
        double gamma, coef0
        int (*evaluate)(void *, const int32_t *, int64_t, const int32_t *, int64_t, double *) noexcept nogil
        void *context
    ctypedef struct svmc_settings:
        svmc_formulation formulation
        double C, nu, epsilon, tolerance
        int64_t max_steps
        double max_seconds, cache_bytes, cache_share
        int working_set_size
        bint shrinking, force_double
    ctypedef struct svmc_problems:
        svmc_matrix matrix
        int64_t nonzeros
        svmc_kernel kernel
        const double *weights
        const double *targets
        int64_t count
        const int32_t *members
        const int64_t *spans
        const svmc_matrix *starts
        double *primal_weights
    ctypedef struct svmc_report:
        int64_t support_count
    ctypedef struct svmc_progress:
        int64_t problems_done, steps, active_rows, cache_hits, cache_misses
        double violation, tolerance
    ctypedef struct svmc_support
    svmc_error svmc_fit(const svmc_runtime *, const svmc_problems *, const svmc_settings *,
                        svmc_progress *, svmc_report *, svmc_support **)
    void svmc_support_copy(const svmc_support *, int32_t *, double *)
    void svmc_support_free(svmc_support *)

    ctypedef struct svmc_model:
        svmc_kernel kernel
        svmc_matrix vectors
        const int32_t *support
        int64_t classes
        const int64_t *class_starts
        const double *coefficients
        const double *weights
    ctypedef struct svmc_predictor
    svmc_error svmc_predictor_create(const svmc_runtime *, const svmc_model *, svmc_predictor **)
    void svmc_predictor_free(svmc_predictor *)
    svmc_error svmc_decide(const svmc_runtime *, svmc_predictor *, const double *,
                           const svmc_matrix *, double *)
    svmc_error svmc_vote(const svmc_runtime *, svmc_predictor *, const double *,
                         const svmc_matrix *, int32_t *)
    void svmc_linear_weights(const svmc_predictor *, int64_t, int64_t, double *)

    svmc_error svmc_fit_sigmoids(const svmc_runtime *, const double *, const int64_t *, int64_t,
                                 double *, double *)
    svmc_error svmc_couple(const svmc_runtime *, const double *, int64_t, int64_t, double *)
