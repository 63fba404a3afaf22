# The binding of csrc/include/shard.h. It is a part of core.pyx.

cdef extern from "shard.h" nogil:
    enum: SVMC_SAMPLED_ROWS
    ctypedef enum svmc_request_kind:
        SVMC_ADD_TERMS, SVMC_LOAD_ACTIVE, SVMC_BLOCK, SVMC_UPDATE, SVMC_FETCH_GRADIENT
    ctypedef struct svmc_request:
        svmc_request_kind kind
        const void *owner
        bint single, collapses, is_late
        int64_t column_count, term_count, position_count, mirrored, stride, hits, misses, evaluations
        const void *columns
        const void *rows
        const void *positions
        const void *weights
        const void *recurs
        const double *offsets[4]
        void *sums
        void *block
        double seconds, cache_bytes
    ctypedef struct svmc_layout
    ctypedef struct svmc_remote:
        const svmc_layout *layout
        const void *scales
        int (*answer)(void *, svmc_request *) noexcept nogil
        void *context
    ctypedef struct svmc_columns
    ctypedef struct svmc_column_settings:
        bint single, collapses, integral
        int64_t keys
        double cache_bytes

    svmc_error svmc_layout_create(const svmc_runtime *, const svmc_matrix *, int64_t, const svmc_kernel *,
                                  bint, svmc_layout **)
    const double *svmc_layout_centre(const svmc_layout *)
    void svmc_layout_free(svmc_layout *)
    svmc_error svmc_row_scales(const svmc_runtime *, const svmc_layout *, const svmc_matrix *, double *, void *)
    svmc_error svmc_columns_create(const svmc_runtime *, const svmc_layout *, const svmc_matrix *,
                                   const svmc_column_settings *, svmc_columns **)
    void svmc_columns_free(svmc_columns *)
    svmc_error svmc_columns_add(const svmc_runtime *, svmc_columns *, const svmc_matrix *, svmc_request *)
    svmc_error svmc_columns_block(const svmc_runtime *, svmc_columns *, void *, int64_t)
    svmc_error svmc_columns_keep(const svmc_runtime *, svmc_columns *, const void *, int64_t)
    svmc_error svmc_add_terms(const svmc_runtime *, const svmc_layout *, svmc_request *)


SAMPLED_ROWS = SVMC_SAMPLED_ROWS


cdef object view(const void *start, int64_t count, dtype):
    """An array on C's own memory, which it must not outlast."""
    cdef int64_t size = count * np.dtype(dtype).itemsize
    return np.asarray(<unsigned char[:size]><unsigned char *>start).view(dtype) if size else np.empty(0, dtype)


cdef int answer_request(remote, svmc_request *r) except -1:
    cdef size_t owner = <size_t>r.owner
    columns, sums = view(r.columns, r.column_count, np.int32), view(r.sums, r.column_count, np.float64)
    rows, weights = view(r.rows, r.term_count, np.int32), view(r.weights, r.term_count, np.float64)
    positions = view(r.positions, r.position_count, np.int32)
    offsets = [view(r.offsets[at], r.column_count, np.float64) for at in range(4) if r.offsets[at]]
    if r.kind == SVMC_ADD_TERMS:
        r.is_late, r.evaluations = remote.add_terms(r.single, rows, weights, columns, r.mirrored, r.seconds, sums)
    elif r.kind == SVMC_LOAD_ACTIVE:
        remote.load(owner, (r.single, r.collapses, r.cache_bytes), columns, sums, offsets)
    elif r.kind == SVMC_BLOCK:
        block = view(r.block, r.position_count * r.stride, np.float32 if r.single else np.float64)
        remote.block(owner, positions, block.reshape(r.position_count, r.stride))
    elif r.kind == SVMC_UPDATE:
        recurs = view(r.recurs, r.term_count, np.bool_)
        r.hits, r.misses, r.evaluations = remote.update(owner, rows, weights, recurs, positions, offsets, sums)
    else:
        remote.fetch(owner, sums)
    return 0


cdef int offer_request(offer_sum, svmc_request *r) except -1:
    rows, weights = view(r.rows, r.term_count, np.int32), view(r.weights, r.term_count, np.float64)
    columns, sums = view(r.columns, r.column_count, np.int32), view(r.sums, r.column_count, np.float64)
    if reply := offer_sum(r.single, rows.copy(), weights.copy(), columns.copy(), r.mirrored):
        sums += reply[0]
        r.evaluations = reply[1]
    return 0


cdef class Layout:
    """How rows are packed. The same arguments give the same layout in every process."""

    cdef svmc_layout *c
    cdef Matrix sample
    cdef readonly object centre

    def __init__(self, kernel, Matrix sample not None, int64_t all_rows, bint may_shift):
        cdef Call call = Call(1)
        cdef svmc_kernel c_kernel = kernel_from(kernel)
        with nogil:
            error = svmc_layout_create(&call.c, &sample.c, all_rows, &c_kernel, may_shift, &self.c)
        call.check(error)
        self.sample = sample
        self.centre = view(svmc_layout_centre(self.c), sample.c.columns, np.float64).copy()

    def __dealloc__(self):
        svmc_layout_free(self.c)

    def row_scales(self, Matrix rows not None, threads):
        """Return them, and whether the rows are integral."""
        cdef Call call = Call(threads)
        cdef unsigned char integral = 0
        scales = np.empty((3, rows.c.rows))
        cdef double[:, ::1] out = scales
        with nogil:
            error = svmc_row_scales(&call.c, self.c, &rows.c, &out[0, 0], <void *>&integral)
        call.check(error)
        return scales, bool(integral)

    def add_terms(self, threads, bint single, rows, weights, columns, int64_t mirrored):
        """Return the sums of some of the sample's rows at others, and the count of kernel values."""
        cdef Call call = Call(threads)
        cdef svmc_request r
        cdef list arrays = []
        memset(&r, 0, sizeof(r))
        require(len(rows) == len(weights), "terms")
        sums = np.zeros(len(columns))
        r.single, r.term_count, r.column_count, r.mirrored = single, len(rows), len(columns), mirrored
        r.rows, r.columns = hold(arrays, rows, np.int32), hold(arrays, columns, np.int32)
        r.weights, r.sums = hold(arrays, weights, np.float64), hold(arrays, sums, np.float64)
        with nogil:
            error = svmc_add_terms(&call.c, self.c, &r)
        call.check(error)
        return sums, r.evaluations


cdef class Columns:
    """Some rows as columns of the kernel matrix."""

    cdef svmc_columns *c
    cdef object kept_alive, threads
    cdef int64_t count
    cdef bint single

    def __init__(self, Layout layout not None, Matrix rows not None, threads, bint integral, int64_t keys,
                 bint single, bint collapses=False, double cache_bytes=0):
        cdef Call call = Call(threads)
        cdef svmc_column_settings settings = svmc_column_settings(single, collapses, integral, keys, cache_bytes)
        self.kept_alive, self.threads, self.count, self.single = (layout, rows), threads, rows.c.rows, single
        with nogil:
            error = svmc_columns_create(&call.c, layout.c, &rows.c, &settings, &self.c)
        call.check(error)

    def __dealloc__(self):
        svmc_columns_free(self.c)

    def add(self, Matrix terms not None, weights, double[::1] sums not None, keys=None, recurs=None,
            int64_t mirrored=0, double seconds=float("inf")):
        """Add the terms, through the cache if they have `keys`.

        Return whether the time ran out, and the counts of hits, misses and kernel values.
        """
        cdef Call call = Call(self.threads)
        cdef svmc_request r
        cdef list arrays = []
        memset(&r, 0, sizeof(r))
        require(keys is None or len(keys) == len(recurs) == len(weights), "terms")
        r.kind = SVMC_ADD_TERMS if keys is None else SVMC_UPDATE
        r.term_count, r.column_count, r.mirrored, r.seconds = len(weights), sums.shape[0], mirrored, seconds
        r.rows, r.recurs = hold(arrays, keys, np.int32), hold(arrays, recurs, np.bool_)
        r.weights, r.sums = hold(arrays, weights, np.float64), &sums[0]
        with nogil:
            error = svmc_columns_add(&call.c, self.c, &terms.c, &r)
        call.check(error)
        return r.is_late, np.array([r.hits, r.misses, r.evaluations])

    def block(self, out):
        """Write the columns' kernel values among themselves."""
        cdef Call call = Call(self.threads)
        cdef unsigned char[:, ::1] raw = out.view(np.uint8)
        cdef int64_t stride = out.shape[1]
        require(len(out) == self.count and out.itemsize == (4 if self.single else 8), "block and its rows")
        with nogil:
            error = svmc_columns_block(&call.c, self.c, &raw[0, 0], stride)
        call.check(error)

    def keep(self, positions):
        cdef Call call = Call(self.threads)
        cdef list arrays = []
        cdef const void *kept = hold(arrays, positions, np.int32)
        cdef int64_t count = len(positions)
        with nogil:
            error = svmc_columns_keep(&call.c, self.c, kept, count)
        call.check(error)
        self.count = count
