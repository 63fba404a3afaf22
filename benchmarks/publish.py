"""Run a benchmark, and put what it prints into its section of docs/benchmarks.md."""

import argparse
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from harness import BLAS_OVERRIDES, RESULTS

FOLDER = Path(__file__).parent
PAGE = FOLDER.parent / "docs" / "benchmarks.md"
# A section lies between two comments, of which the first holds its name and its command.
SECTION = re.compile(r"(<!-- ([\w-]+): (.+) -->\n)(?s:.*?)(<!-- end -->)")
CHARTS = {"race": "race.png", "table": "timing_table.png"}


def main() -> None:
    commands = {name: line for _, name, line, _ in SECTION.findall(PAGE.read_text("utf-8"))}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="+", choices=commands)
    parser.add_argument("--data", default=os.environ.get("SVMCACHE_DATA", "."), help="data folder")
    options = parser.parse_args()
    environment = {name: os.environ[name] for name in os.environ.keys() - set(BLAS_OVERRIDES)}
    for name in options.sections:
        script, *words = commands[name].split()
        words = [options.data if word == "DIR" else word for word in words]
        command = [sys.executable, FOLDER / script, *words]
        printed = subprocess.check_output(command, env=environment, text=True).strip()
        printed = printed.replace("\n## ", "\n### ")
        page = PAGE.read_text("utf-8")
        old = next(section for section in SECTION.finditer(page) if section[2] == name)
        PAGE.write_text(f"{page[: old.end(1)]}\n{printed}\n\n{page[old.start(4) :]}", "utf-8")
        if name in CHARTS:
            shutil.copy(RESULTS / CHARTS[name], PAGE.parent / "img")


if __name__ == "__main__":
    main()
