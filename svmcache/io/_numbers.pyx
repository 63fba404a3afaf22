# cython: cdivision=True
"""Lines of `number ... index:value ...` to arrays and back, whatever the locale.

A short decimal is an exact integer over an exact power of ten, so one division rounds it
correctly. A longer one of ordinary size is worked out in 128-bit integers. Every other number goes
through Python's own conversions.
"""

import numpy as np

from cpython.conversion cimport PyOS_double_to_string, PyOS_string_to_double
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Free
from libc.math cimport fabs, frexp, isfinite, ldexp, signbit
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memcpy, strlen, strncmp

cdef extern from *:
    """
    static const double svmc_tens[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                       1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                                       1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};
    """
    const double *TENS "svmc_tens"
    ctypedef unsigned long long uint128 "unsigned __int128"
    int leading_zeros "__builtin_clzll"(unsigned long long)

cdef enum:
    LARGEST_INDEX = 2147483519  # a row with this index is as wide as an estimator takes
    EXACT_DIGITS = 15  # every integer of this many digits is a double
    ALL_DIGITS = 17  # this many tell any two doubles apart
    NUMBER_BYTES = 25  # "-1.2345678901234567e-308 "
    INDEX_BYTES = 11

MAX_INDEX = LARGEST_INDEX


cdef inline uint64_t five_to(int places) noexcept:
    """For up to 22 places, where the power of ten is exact."""
    return <uint64_t>(TENS[places] / (<uint64_t>1 << places))


cdef inline double over_power_of_ten(uint64_t whole, int places) noexcept:
    """whole / 10**places, correctly rounded, for a `whole` above zero."""
    cdef uint64_t divisor = five_to(places)
    cdef int shift = leading_zeros(whole) + 63 - leading_zeros(divisor)
    cdef uint128 dividend = <uint128>whole << shift
    cdef uint64_t quotient = <uint64_t>(dividend // divisor)
    # Of its 63 or 64 bits, the last stands for any remainder, and so breaks a false tie.
    quotient |= <uint128>quotient * divisor != dividend
    return ldexp(<double>quotient, -shift - places)


cdef inline uint64_t times_power_of_ten(double size, int places) noexcept:
    """size * 10**places to the nearest integer, ties to even. It must have a fractional bit."""
    cdef int exponent
    cdef uint64_t mantissa = <uint64_t>(frexp(size, &exponent) * (<uint64_t>1 << 53))
    cdef int shift = 53 - exponent - places
    cdef uint128 product = <uint128>mantissa * five_to(places)
    return <uint64_t>((product + (<uint128>1 << (shift - 1)) - 1 + (product >> shift & 1)) >> shift)


# Scanning relies on the NUL that ends every bytes object.

cdef inline bint is_digit(char c) noexcept:
    return c'0' <= c <= c'9'


cdef inline bint is_blank(char c) noexcept:
    return c == c' ' or c == c'\t'


cdef inline bint ends_row(const char *at, const char *end) noexcept:
    return at[0] == c'\n' or at[0] == c'\r' or at[0] == c'#' or at == end


cdef inline const char *after_blanks(const char *at) noexcept:
    while is_blank(at[0]):
        at += 1
    return at


cdef inline bint fits_in_64_bits(const char *number, int64_t digits) noexcept:
    """Whether at most 19 of its `digits` follow a few leading zeros."""
    while 19 < digits < 40 and not c'1' <= number[0] <= c'9':
        digits, number = digits - (number[0] == c'0'), number + 1
    return digits <= 19


cdef inline int scan_number(const char **cursor, const char *end, double *value) except -1:
    """Read a finite decimal that fills a word and step over it, or return 0."""
    cdef const char *at = cursor[0]
    cdef uint64_t whole = 0
    cdef int64_t digits = 0, power = 0, exponent = 0
    cdef bint negative = at[0] == c'-', downward
    cdef char *stop
    at += negative or at[0] == c'+'
    while is_digit(at[0]):
        whole, digits, at = 10 * whole + (at[0] - c'0'), digits + 1, at + 1
    if at[0] == c'.':
        at += 1
        while is_digit(at[0]):
            whole, digits, power, at = 10 * whole + (at[0] - c'0'), digits + 1, power - 1, at + 1
    if not digits:
        return 0
    if at[0] == c'e' or at[0] == c'E':
        downward = at[1] == c'-'
        at += 1 + (downward or at[1] == c'+')
        if not is_digit(at[0]):
            return 0
        while is_digit(at[0]):
            exponent, at = min(10 * exponent + (at[0] - c'0'), 1000), at + 1
        power += -exponent if downward else exponent
    if not (is_blank(at[0]) or ends_row(at, end)):
        return 0
    if -22 <= power <= (0 if whole >> 53 else 22) and fits_in_64_bits(cursor[0], digits):
        if whole >> 53:
            value[0] = over_power_of_ten(whole, -power)
        else:
            value[0] = whole / TENS[-power] if power < 0 else whole * TENS[power]
        if negative:
            value[0] = -value[0]
    else:
        value[0] = PyOS_string_to_double(cursor[0], &stop, NULL)
        if not isfinite(value[0]):
            return 0
    cursor[0] = at
    return 1


cdef inline int64_t scan_index(const char **cursor) noexcept:
    """Read `digits:` and step over it, or return -1."""
    cdef const char *at = cursor[0] + (cursor[0][0] == c'+')
    cdef int64_t index = 0
    if not is_digit(at[0]):
        return -1
    while is_digit(at[0]):
        index, at = min(10 * index + (at[0] - c'0'), <int64_t>LARGEST_INDEX + 1), at + 1
    if at[0] != c':':
        return -1
    cursor[0] = at + 1
    return index


cdef inline const char *after_word(const char *at, const char *end) noexcept:
    while not (is_blank(at[0]) or ends_row(at, end)):
        at += 1
    return at


class BadWord(Exception):
    """Its arguments are the line, what should have come, and the word that did."""


cdef int refuse(int64_t line, wanted, const char *at, const char *end) except -1:
    raise BadWord(line, wanted, at[:after_word(at, end) - at])


cdef int scan_not_finite(const char **cursor, const char *end, double *value) except -1:
    """Read a word that spells NaN or infinity and step over it, or return 0."""
    cdef const char *after = after_word(cursor[0], end)
    word = cursor[0][:after - cursor[0]].lower()
    if word[word.startswith((b"+", b"-")):] not in (b"nan", b"inf", b"infinity"):
        return 0
    value[0], cursor[0] = float(word), after
    return 1


def parse_rows(bytes text, Py_ssize_t start, int64_t line, int64_t n_leading, leading_name,
               bint finite):
    """Parse `text[start:]`, whose first line has the number `line`.

    Returns each row's `n_leading` numbers, the rest as CSR parts, and each row's line. The leading
    numbers may be NaN or infinite unless `finite`.
    """
    cdef const char *at = <const char *>text + start
    cdef const char *end = <const char *>text + len(text)
    cdef const char *word
    cdef int64_t most_rows = 1, most_values = 0, rows = 0, stored = 0, column, index, last
    cdef Py_ssize_t place
    for place in range(end - at):
        most_rows += (at[place] == c'\n') | (at[place] == c'\r')
        most_values += at[place] == c':'
    most_rows = min(most_rows, (end - at) // (2 * max(n_leading, 1)) + 1)
    arrays = (np.empty((most_rows, n_leading)), np.empty(most_values),
              np.empty(most_values, np.int32), np.zeros(most_rows + 1, np.int64),
              np.empty(most_rows, np.int64))
    cdef double[:, ::1] leading = arrays[0]
    cdef double[::1] values = arrays[1]
    cdef int32_t[::1] indices = arrays[2]
    cdef int64_t[::1] indptr = arrays[3], lines = arrays[4]

    while at < end:
        at = after_blanks(at)
        if not ends_row(at, end):
            for column in range(n_leading):
                if not scan_number(&at, end, &leading[rows, column]):
                    if finite or not scan_not_finite(&at, end, &leading[rows, column]):
                        refuse(line, leading_name, at, end)
                at = after_blanks(at)
            if at[0] == c'q' and strncmp(at, b"qid:", 4) == 0:
                at = after_blanks(after_word(at, end))
            last = -1
            while not ends_row(at, end):
                word, index = at, scan_index(&at)
                if index < 0:
                    refuse(line, "index:value", word, end)
                if index > LARGEST_INDEX:
                    refuse(line, f"an index of at most {MAX_INDEX}", word, end)
                if index <= last:
                    refuse(line, f"an index above {last}, since indices must rise", word, end)
                at = after_blanks(at)
                if not scan_number(&at, end, &values[stored]):
                    refuse(line, f"a finite number as the value of index {index}", at, end)
                indices[stored] = last = <int32_t>index
                stored += 1
                at = after_blanks(at)
            lines[rows] = line
            rows += 1
            indptr[rows] = stored
        while at < end and at[0] != c'\n' and at[0] != c'\r':
            at += 1
        if at < end:
            at += 1 + (at[0] == c'\r' and at[1] == c'\n')
        line += 1
        if line % 256 == 0:
            PyErr_CheckSignals()
    return (arrays[0][:rows], (arrays[1][:stored], arrays[2][:stored], arrays[3][:rows + 1]),
            arrays[4][:rows])


cdef inline char *put_decimal(char *out, uint64_t whole, int places) noexcept:
    """Write whole / 10**places."""
    cdef char[24] backward
    cdef int count = 0
    while whole or count <= places:
        backward[count] = c'0' + whole % 10
        whole, count = whole // 10, count + 1
    while count:
        if count == places:
            out[0], out = c'.', out + 1
        count -= 1
        out[0], out = backward[count], out + 1
    return out


cdef inline char *put_plain(char *out, double value, int digits, bint exact) noexcept:
    """Write what "%.{digits}g" does, or return NULL: if it may need an exponent, if its digits miss
    their count beside a power of ten, or if it must be `exact` and would not read back."""
    cdef double size = fabs(value), limit = TENS[min(digits, <int>EXACT_DIGITS)]
    cdef int places = digits - 1 if size < 10 else 0
    cdef uint64_t whole
    if size < limit and size == <double><int64_t>size:
        whole, places = <uint64_t>size, 0
    elif 1e-4 <= size < limit:
        while size * TENS[places] < TENS[digits - 1]:
            places += 1
        whole = times_power_of_ten(size, places)
        if whole < <uint64_t>TENS[digits - 1] or whole >= <uint64_t>TENS[digits]:
            return NULL
        if exact and whole / TENS[places] != size:
            return NULL
    else:
        return NULL
    while places and whole % 10 == 0:
        whole, places = whole // 10, places - 1
    out[0] = c'-'
    return put_decimal(out + (signbit(value) != 0), whole, places)


cdef char *put_general(char *out, double value, int digits) except NULL:
    """Write what "%.{digits}g" does."""
    cdef char *text = put_plain(out, value, digits, False)
    if text:
        return text
    text = PyOS_double_to_string(value, c'g', digits, 0, NULL)
    if text == NULL:
        raise MemoryError
    cdef size_t length = strlen(text)
    memcpy(out, text, length)
    PyMem_Free(text)
    return out + length


def format_rows(const double[:, ::1] leading, const double[::1] values, const int32_t[::1] indices,
                const int64_t[::1] indptr, bint exact):
    """Lines in which a space follows every word, for valid CSR parts with a row for each line.

    Leading numbers are written as "%.17g". Values read back `exact`, or else are written as "%g".
    """
    cdef int64_t rows = leading.shape[0], row, at
    text = np.empty(rows * (leading.shape[1] * NUMBER_BYTES + 1) + 1
                    + (indptr[rows] - indptr[0]) * (INDEX_BYTES + NUMBER_BYTES), np.uint8)
    cdef unsigned char[::1] room = text
    cdef char *out = <char *>&room[0]
    cdef char *after
    for row in range(rows):
        for at in range(leading.shape[1]):
            out = put_general(out, leading[row, at], ALL_DIGITS)
            out[0], out = c' ', out + 1
        for at in range(indptr[row], indptr[row + 1]):
            out = put_decimal(out, <uint64_t>indices[at] & 0x7FFFFFFF, 0)
            out[0], out = c':', out + 1
            after = put_plain(out, values[at], EXACT_DIGITS, True) if exact else NULL
            out = after if after else put_general(out, values[at], ALL_DIGITS if exact else 6)
            out[0], out = c' ', out + 1
        out[0], out = c'\n', out + 1
    return text[:out - <char *>&room[0]].data
