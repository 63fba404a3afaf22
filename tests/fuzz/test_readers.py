import random
import re

import pytest
from fuzz.readers import TARGETS

WORDS = [b"", b"0", b"1", b"2", b"-1", b"0.5", b"2000000000", b"1e308", b"nan", b"null", b"\n"]


@pytest.mark.filterwarnings("ignore:overflow:RuntimeWarning")
@pytest.mark.parametrize("name", TARGETS)
def test_files_with_one_word_changed(tmp_path, name):
    target, seeds = TARGETS[name]
    generator, refused = random.Random(0), 0
    for seed in seeds:
        target(seed, tmp_path / "file")
    for _ in range(200):
        seed = generator.choice(seeds)
        start, end = generator.choice(list(re.finditer(rb"[-\w.]+", seed))).span()
        try:
            target(seed[:start] + generator.choice(WORDS) + seed[end:], tmp_path / "file")
        except ValueError as error:
            refused += 1
            assert re.search(r"file, line \d+: |file is |overflows|n_jobs", str(error))
    assert 0 < refused < 200
