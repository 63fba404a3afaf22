"""Build the C sources as a static library, and one extension for each .pyx file.

Windows builds with the clang in PyPI's `ziglang`, since MSVC lacks GNU C's vector extensions.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_clib import build_clib
from setuptools.command.build_ext import build_ext

WINDOWS = sys.platform == "win32"
FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))  # which has no stable ABI
if WINDOWS and sysconfig.get_platform() != "win-amd64":
    sys.exit(f"On Windows, svmcache needs x86-64 Python. This one is {sysconfig.get_platform()}.")

# Fused multiply-adds are written out, never left to the compiler: a kernel value must have the
# same bits in every loop that computes it.
FLAGS = ["-std=gnu11", "-O3", "-g0", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"]
FLAGS += ["-fno-wrapv", "-fvisibility=hidden", "-DNDEBUG"]
THREADS = [] if WINDOWS else ["-pthread"]
# Without a target, zig would use every instruction of the machine that builds.
ZIG_CC = ["cc", "-target", "x86_64-windows-gnu"]
ABI = "-DPy_GIL_DISABLED=1" if FREE_THREADED else "-DPy_LIMITED_API=0x030B0000"
# Each *_loops.c is compiled once for every instruction set. See csrc/simd/dispatch.h.
VECTOR_BYTES = {"baseline": 16, "avx2": 32, "avx512": 64}


def files(pattern: str) -> list[str]:
    return sorted(path.as_posix() for path in Path().glob(pattern))


SOURCES, HEADERS = files("csrc/**/*.c"), files("csrc/**/*.h")


def zig(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "ziglang", *arguments], check=True)


def extension(pyx: Path) -> Extension:
    return Extension(
        ".".join(pyx.with_suffix("").parts),
        [pyx.as_posix()],
        include_dirs=["csrc/include"],
        depends=SOURCES + HEADERS,
        extra_compile_args=[*FLAGS, *THREADS, ABI],
        extra_link_args=THREADS,
        libraries=["m"],
        py_limited_api=not FREE_THREADED,
    )


class BuildLibrary(build_clib):
    def compile(self, source: str, isa: str | None) -> str:
        folder = os.path.join(self.build_temp, isa or "")
        target = os.path.join(folder, source.removesuffix(".c") + ".o")
        # The loops of one width are included by those of the other.
        inputs = [source, source.replace("_float", ""), "setup.py", *HEADERS]
        if not os.path.exists(target) or os.path.getmtime(target) <= max(
            map(os.path.getmtime, inputs)
        ):
            flags = [*FLAGS, *THREADS, "-Icsrc", "-Icsrc/include"]
            if isa:
                flags += [f"-DSVMC_ISA_NAME={isa}", f"-DVECTOR_BYTES={VECTOR_BYTES[isa]}"]
            if WINDOWS:
                os.makedirs(os.path.dirname(target), exist_ok=True)
                zig(*ZIG_CC, *flags, "-c", source, "-o", target)
            else:
                self.compiler.compile([source], folder, extra_postargs=flags)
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
        if WINDOWS:
            zig("ar", "rcs", library, *objects)
        else:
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

    def build_extension(self, ext: Extension) -> None:
        if not WINDOWS:
            return super().build_extension(ext)
        python = "python{}{}t".format(*sys.version_info) if FREE_THREADED else "python3"
        libraries = (
            Path(self.get_finalized_command("build_clib").build_clib, "svmcache.lib"),
            Path(sys.base_exec_prefix, "libs", f"{python}.lib"),
        )
        # Linked out of the way, since an import library appears beside it.
        linked = Path(self.build_temp, ext.name, Path(self.get_ext_filename(ext.name)).name)
        target = Path(self.get_ext_fullpath(ext.name))
        for path in linked, target:
            path.parent.mkdir(parents=True, exist_ok=True)
        flags = [f"-I{folder}" for folder in (*ext.include_dirs, *self.include_dirs)]
        flags += [*ext.extra_compile_args, "-DMS_WIN64=", "-shared", "-s"]
        zig(*ZIG_CC, *flags, *ext.sources, *libraries, "-o", linked)
        shutil.copyfile(linked, target)


setup(
    libraries=[("svmcache", {"sources": SOURCES})],
    ext_modules=cythonize(
        [extension(Path(pyx)) for pyx in files("svmcache/**/*.pyx")],
        build_dir="build/cython",
        compiler_directives={
            "language_level": 3,
            "boundscheck": False,
            "wraparound": False,
            "freethreading_compatible": True,
        },
    ),
    cmdclass={"build_clib": BuildLibrary, "build_ext": BuildLibraryFirst},
    options={
        "bdist_wheel": {} if FREE_THREADED else {"py_limited_api": "cp311"},
        "build_ext": {"parallel": os.cpu_count()},
    },
)
