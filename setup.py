"""Build the C sources as a static library, and one abi3 extension for each .pyx file."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_clib import build_clib
from setuptools.command.build_ext import build_ext

# Fused multiply-adds are written out, never left to the compiler: a kernel value must have the
# same bits in every loop that computes it.
FLAGS = ["-std=gnu11", "-O3", "-g0", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"]
FLAGS += ["-fno-wrapv", "-pthread", "-fvisibility=hidden", "-DNDEBUG"]
# Each *_loops.c is compiled once for every instruction set. See csrc/simd/dispatch.h.
VECTOR_BYTES = {"baseline": 16, "avx2": 32, "avx512": 64}


def files(pattern: str) -> list[str]:
    return sorted(path.as_posix() for path in Path().glob(pattern))


SOURCES, HEADERS = files("csrc/**/*.c"), files("csrc/**/*.h")


def extension(pyx: Path) -> Extension:
    return Extension(
        ".".join(pyx.with_suffix("").parts),
        [pyx.as_posix()],
        include_dirs=["csrc/include"],
        depends=SOURCES + HEADERS,
        define_macros=[("Py_LIMITED_API", "0x030B0000")],
        extra_compile_args=FLAGS,
        extra_link_args=["-pthread"],
        libraries=["m"],
        py_limited_api=True,
    )


class BuildLibrary(build_clib):
    def compile(self, source: str, isa: str | None) -> str:
        folder = os.path.join(self.build_temp, isa or "")
        (target,) = self.compiler.object_filenames([source], output_dir=folder)
        # The loops of one width are included by those of the other.
        inputs = [source, source.replace("_float", ""), "setup.py", *HEADERS]
        if not os.path.exists(target) or os.path.getmtime(target) <= max(
            map(os.path.getmtime, inputs)
        ):
            macros = [("SVMC_ISA_NAME", isa), ("VECTOR_BYTES", VECTOR_BYTES[isa])] if isa else []
            self.compiler.compile(
                [source], folder, macros, ["csrc", "csrc/include"], extra_postargs=FLAGS
            )
        return target

    def build_libraries(self, libraries: object) -> None:
        units = [
            (source, isa)
            for source in SOURCES
            for isa in (VECTOR_BYTES if source.endswith("_loops.c") else [None])
        ]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            objects = list(pool.map(self.compile, *zip(*units, strict=True)))
        library = self.compiler.library_filename("svmcache", output_dir=self.build_clib)
        Path(library).unlink(missing_ok=True)  # `ar` would keep the objects of deleted sources
        self.compiler.create_static_lib(objects, "svmcache", self.build_clib)


class BuildLibraryFirst(build_ext):
    def run(self) -> None:
        # `build_ext --inplace` and editable installs would not build the static library.
        self.run_command("build_clib")
        super().run()
        # Python started in the clone imports the source folder ahead of the installed package, so
        # `pip install .` leaves a working package there too.
        if not self.inplace:
            self.copy_extensions_to_source()


setup(
    libraries=[("svmcache", {"sources": SOURCES})],
    ext_modules=cythonize(
        [extension(Path(pyx)) for pyx in files("svmcache/**/*.pyx")],
        build_dir="build/cython",
        compiler_directives={"language_level": 3, "boundscheck": False, "wraparound": False},
    ),
    cmdclass={"build_clib": BuildLibrary, "build_ext": BuildLibraryFirst},
    options={"bdist_wheel": {"py_limited_api": "cp311"}, "build_ext": {"parallel": os.cpu_count()}},
)
