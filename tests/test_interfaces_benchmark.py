"""The table of public calls on its small inputs: what it reports, never how long they take."""

import csv

import interfaces
import pytest
from interfaces_cases import CASES, Case, process


def test_every_call_within_the_process_runs(tmp_path, capsys):
    only = [".fit", ".p", ".decision", "save", "load", "pickle", "libsvm", "data", "scale"]
    arguments = ["--sizes", "small", "--budget", "0", "--output", str(tmp_path)]
    interfaces.main([*arguments, "--only", *only])
    with open(tmp_path / "interfaces.csv") as file:
        records = list(csv.DictReader(file))
    assert len(records) == len(CASES) - 7
    assert all(float(record["small"]) > 0 for record in records if "SMOTE" not in record["call"])
    assert capsys.readouterr().out.count("\n| ") == len(records) + 2


def test_only_svmcache_gets_the_tenfold_input():
    seen = []
    case = Case("peer", (2, 30), lambda *side: lambda: seen.append(side), warm_up=False)
    interfaces.measure(case, ["small", "large", "tenfold"], 0)
    assert seen == [(2, True), (2, False), (30, True), (30, False), (300, True)]


def test_a_slower_call_is_bold_and_a_missing_peer_blank():
    absent = Case("peer", (1,), lambda *_: process("no-such-program"))
    assert interfaces.seconds(absent, 1, False, 0) is None
    record = {
        "small": 0.002,
        "small peer": 0.001,
        "large": 0.01,
        "large peer": None,
        "tenfold": 0.12,
    }
    cells = interfaces.table_row("save", record)[3:]
    assert cells == ["2.00", "1.00", "**0.500x**", "10.0", "", "", "120", "12.0x"]


def test_an_unknown_name_is_refused(capsys):
    with pytest.raises(SystemExit):
        interfaces.main(["--only", "nothing"])
    assert "choose from" in capsys.readouterr().err
