import bz2
import gzip
import io
import lzma
import re

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from svmcache._engine.rows import to_dense
from svmcache.io.text import MAX_INDEX, open_output, read_data, write_rows

CLEAN = b"1 1:0.5 3:-2\n-1\n2.5 2:100\n"
NOT_NUMBERS = ("nan", "inf", ".", "-", "1e", "1e999", "0,5", "1_0")
VARIATIONS = {
    "clean": CLEAN,
    "crlf": CLEAN.replace(b"\n", b"\r\n"),
    "cr": CLEAN.replace(b"\n", b"\r"),
    "bom": b"\xef\xbb\xbf" + CLEAN,
    "PowerShell": ("\ufeff" + CLEAN.decode().replace("\n", "\r\n")).encode("utf-16-le"),
    "big-endian": ("\ufeff" + CLEAN.decode()).encode("utf-16-be"),
    "tabs": CLEAN.replace(b" ", b"\t"),
    "padding": b"  " + CLEAN.replace(b" ", b"   ").replace(b"\n", b" \t\n "),
    "blank lines": b"\n" + CLEAN.replace(b"\n", b"\n \n\n"),
    "comments": b"# caf\xe9 1:2\n" + CLEAN.replace(b"\n", b"#9:9\n"),
    "no final newline": CLEAN[:-1],
    "spellings": b"+1.0 qid:7 01:.5 3: -2.\n-1e0\n25E-1 +2:1e+2\n",
}


@pytest.fixture
def read(tmp_path):
    def read(content, name="rows"):
        (tmp_path / name).write_bytes(content)
        return read_data(tmp_path / name)

    return read


def assert_clean(data):
    assert_array_equal(to_dense(data.X), [[0, 0.5, 0, -2], [0, 0, 0, 0], [0, 0, 100, 0]])
    assert_array_equal(data.y, [1, -1, 2.5])


@pytest.mark.parametrize("name", VARIATIONS)
def test_ordinary_variations(read, name):
    assert_clean(read(VARIATIONS[name]))


@pytest.mark.parametrize(("suffix", "module"), [(".gz", gzip), (".bz2", bz2), (".xz", lzma)])
def test_compressed_files(read, tmp_path, suffix, module):
    with open_output(tmp_path / f"out{suffix}") as file:
        file.write(CLEAN)
    packed = (tmp_path / f"out{suffix}").read_bytes()
    assert module.decompress(packed) == CLEAN
    assert_clean(read(packed, f"rows{suffix}"))
    with pytest.raises(ValueError, match=f"rows{suffix}: cannot decompress"):
        read(packed[:-9], f"rows{suffix}")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        *[(f"1 2:{v}", f"index 2, found '{v}'") for v in NOT_NUMBERS],
        ("1 2:", "index 2, found the end of the line"),
        ("1 2: 3:4", "index 2, found '3:4'"),
        ("1 2:1\0", r"index 2, found '1\x00'"),
        ("nan 1:1", "label, found 'nan'"),
        ("1,2 1:1", "label, found '1,2'"),
        ("1:1 2:1", "label, found '1:1'"),
        ("1 0.5 0.7", "index:value, found '0.5'"),
        ("1 -1:1", "index:value, found '-1:1'"),
        ("1 3:1 2:1", "above 3"),
        ("1 3:1 3:1", "above 3"),
        (f"1 {MAX_INDEX + 1}:1", "at most"),
        (f"1 {2**64 + 1}:1", "at most"),
    ],
)
def test_a_fault_names_the_file_the_line_and_the_cause(read, line, cause):
    with pytest.raises(ValueError, match=f"rows, line 4: .*{re.escape(cause)}"):
        read(b"#" * 80 + b"\r\n1 1:1\r\n\r\n" + line.encode() + b"\r\n1 1:1")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no rows"),
        (b"# only\n", "no rows"),
        (CLEAN.decode().encode("utf-16-le"), "plain text"),
        (CLEAN.decode().encode("utf-32"), "plain text"),
        ("1 1:25".encode("utf-16")[:-1], "expected a finite number"),
    ],
)
def test_files_without_data(read, content, cause):
    with pytest.raises(ValueError, match=cause):
        read(content)


def test_an_index_is_a_column_whatever_else_the_file_holds(read):
    assert to_dense(read(b"1 0:7 2:5").X)[0, 2] == to_dense(read(b"1 2:5").X)[0, 2] == 5
    assert read(b"1 %d:5" % MAX_INDEX).X.indices.tolist() == [MAX_INDEX]


def hard_numbers():
    generator = np.random.default_rng(0)
    bits = generator.integers(0, 2**64, 3000, np.uint64).view(np.float64)
    plain = generator.normal(size=9000) * 10.0 ** generator.integers(-7, 18, 9000)
    short = [float(f"{v:.{d}g}") for v, d in zip(plain, np.arange(9000) % 17 + 1, strict=True)]
    edges = 10.0 ** np.arange(-6, 24) * np.array([[1], [0.9999995], [0.99999949], [1.2345650]])
    edges = [edges, np.nextafter(edges, 0), np.nextafter(edges, np.inf)]
    others = [0, 5e-324, 2**53, 2**53 + 2, 100000.5, 100001.5, 0.5**7]
    return np.concatenate([bits[np.isfinite(bits)], plain, short, np.ravel(edges), others])


@pytest.mark.parametrize("form", ["%r", "%g", "%.15g", "%.17g", "%.19g", "%.25e", "%.9f", "%.22f"])
def test_numbers_are_read_as_python_reads_them(read, form):
    words = [form % value for value in hard_numbers().tolist()]
    assert_array_equal(read("\n".join(words).encode()).y, list(map(float, words)))


def test_long_decimals_beside_a_tie_round_correctly(read):
    wholes = np.random.default_rng(0).integers(2**52, 2**53, 500).tolist()
    words = [f"{whole}.{tail}" for whole in wholes for tail in ("5", "499", "500", "501")]
    words += [str(2**53 + 1), str(2**53 + 3), "9" * 19, "9" * 20, "0.000" + "9" * 19]
    words += ["0." + "0" * 1000 + "1e1200"]
    assert_array_equal(read("\n".join(words).encode()).y, list(map(float, words)))


@pytest.mark.parametrize("exact", [True, False])
def test_numbers_are_written_as_printf_does(read, exact):
    values, file = hard_numbers(), io.BytesIO()
    X = sp.csr_array((values, np.full(len(values), 7), np.arange(len(values) + 1)))
    write_rows(file, values[:, None], X, exact=exact)
    if exact:
        assert_array_equal(read(file.getvalue()).X.data, values)
    else:
        assert file.getvalue().splitlines() == [b"%.17g 7:%g " % (v, v) for v in values.tolist()]
