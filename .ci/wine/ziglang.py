"""Stands in for `python -m ziglang` under Wine 8, where zig.exe cannot lock its cache.

The arguments go to the Linux build of the same compiler, which LINUX_ZIG names.
"""

import _winapi
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def on_linux(argument: object) -> str:
    """Wine's drive Z is the root folder."""
    return shlex.quote(str(argument).replace("\\", "/").replace("Z:/", "/"))


with tempfile.TemporaryDirectory(dir=".") as name:
    script, output, status = (Path(name, each).absolute() for each in ("run", "output", "status"))
    command = " ".join(map(on_linux, [os.environ["LINUX_ZIG"], *sys.argv[1:]]))
    script.write_bytes(
        f"cd {on_linux(Path.cwd())} && {command} >{on_linux(output)} 2>&1\n"
        f"echo $? >{on_linux(status)}\n".encode()
    )
    # Wine starts a Linux program, but gives no handle to wait on.
    line = f'sh "{script.as_posix().removeprefix("Z:")}"'
    _winapi.CreateProcess(
        r"Z:\bin\sh", line, None, None, 0, 0, None, None, subprocess.STARTUPINFO()
    )
    while not (status.exists() and (code := status.read_text())):
        time.sleep(0.05)
    sys.stderr.write(output.read_text())
sys.exit(int(code))
