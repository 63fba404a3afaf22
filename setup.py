"""Build the C core as a static library, and one abi3 extension for each .pyx file.

The extension of a subpackage `svmcache/NAME/` also compiles the C files in `csrc/NAME/`.
"""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

# Fused multiply-adds are written out, never left to the compiler: a kernel value must have the
# same bits in every loop that computes it.
FLAGS = ["-std=gnu11", "-O3", "-g0", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"]
FLAGS += ["-fno-wrapv", "-pthread", "-fvisibility=hidden"]


def files(pattern: str) -> list[str]:
    return sorted(path.as_posix() for path in Path().glob(pattern))


CORE = files("csrc/*.c") + files("csrc/simd/*.c")
HEADERS = files("csrc/**/*.h")


def extension(pyx: Path) -> Extension:
    return Extension(
        ".".join(pyx.with_suffix("").parts),
        [pyx.as_posix(), *files(f"csrc/{pyx.parent.name}/*.c")],
        include_dirs=["csrc"],
        depends=CORE + HEADERS,
        define_macros=[("Py_LIMITED_API", "0x030B0000")],
        extra_compile_args=FLAGS,
        extra_link_args=["-pthread"],
        libraries=["m"],
        py_limited_api=True,
    )


class BuildCoreFirst(build_ext):
    def run(self) -> None:
        # `build_ext --inplace` and editable installs would not build the static library.
        self.run_command("build_clib")
        super().run()
        # Python started in the clone imports the source folder ahead of the installed package, so
        # `pip install .` leaves a working package there too.
        if not self.inplace:
            self.copy_extensions_to_source()


setup(
    libraries=[
        (
            "svmcache",
            {"sources": CORE, "include_dirs": ["csrc"], "cflags": FLAGS, "obj_deps": {"": HEADERS}},
        )
    ],
    ext_modules=cythonize(
        [extension(Path(pyx)) for pyx in files("svmcache/**/*.pyx")],
        build_dir="build/cython",
        compiler_directives={"language_level": 3, "boundscheck": False, "wraparound": False},
    ),
    cmdclass={"build_ext": BuildCoreFirst},
    options={"bdist_wheel": {"py_limited_api": "cp311"}, "build_ext": {"parallel": os.cpu_count()}},
)
