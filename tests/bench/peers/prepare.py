"""Makes the folder that run.py needs, for a GPU host without a network. It needs no GPU itself.

It downloads the peers' wheels, compiles FlashInfer's modules and the Triton kernels, and keeps
only the files that the benchmark loads.
"""

import argparse
import importlib
import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from fnmatch import fnmatch
from pathlib import Path
from types import ModuleType

import packages
import plan

_REQUIREMENTS = Path(__file__).with_name("requirements.txt")
_CAKE = "flashinfer/data/csrc/cake_sampling"
_CAKE_MANIFEST = f"{_CAKE}/generated/manifest.json"
_TRITON_FILES = [
    f"{name.replace('.', '/')}.py"
    for name in packages.MODULES.values()
    if not name.startswith("flashinfer")
]
_UNPACKED = (
    *("tvm_ffi/*", "apache_tvm_ffi-*", "flashinfer/*.py", f"{_CAKE}/*", *_TRITON_FILES),
    *(f"flashinfer/data/{name}/*" for name in ("include", "cccl", "cutlass", "spdlog")),
    *(f"flashinfer/data/csrc/*{name}*" for name in ("sampling", "renorm", "topk", "utils")),
)
# Cuts the instantiations for tie-breaks, row starts and page tables out of FlashInfer's CUB top-k.
# No route uses them, and they are most of its 254 kernels and of its compile time.
_UNUSED_TOP_K = {
    r"if \(tie_break == 1\) \{.*?\} else \{": "{",
    r"if \(row_starts != nullptr\) \{\s+auto d_keys_in.*?\n  \}": "",
    r"(run|query)\(CUBMakePageTableRowOut<.*?\);": "",
}
# Every host has these, and they must match its own loader and driver.
_SYSTEM_LIBRARIES = re.compile(r"lib(c|m|dl|rt|pthread|stdc\+\+|gcc_s)\.so")


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)


def _copy_library(build: Path, out: Path) -> None:
    library = build / plan.LIBRARY
    if not library.exists():
        sys.exit(f"{library} is missing: build the target logitd_gpu_bench_library, with CUDA.")
    _copy(library, out / plan.LIBRARY)
    needed = subprocess.run(["ldd", library], check=True, capture_output=True, text=True).stdout
    for name, path in re.findall(r"(\S+) => (/\S+)", needed):
        if not _SYSTEM_LIBRARIES.match(name):
            _copy(Path(path), (out / plan.LIBRARY).with_name(name))


def _unpack(wheels: Path, unpacked: Path) -> None:
    pip = (sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:")
    subprocess.run([*pip, "--dest", wheels, "-r", _REQUIREMENTS], check=True)
    for path in wheels.glob("*.whl"):
        with zipfile.ZipFile(path) as wheel:
            for name in wheel.namelist():
                if any(fnmatch(name, p) for p in _UNPACKED) and not (unpacked / name).exists():
                    wheel.extract(name, unpacked)


def _trim_top_k(source: Path) -> None:
    text = whole = source.read_text()
    for pattern, replacement in _UNUSED_TOP_K.items():
        text = re.sub(pattern, replacement, text, flags=re.DOTALL)
    if text != whole:
        source.write_text(text)


def _build_flashinfer(unpacked: Path, kept: Path) -> None:
    _trim_top_k(unpacked / "flashinfer/data/csrc/cub_topk.cu")
    # Its __init__.py would import every kernel family, and their compilers.
    package = sys.modules["flashinfer"] = ModuleType("flashinfer")
    package.__path__ = [str(unpacked / "flashinfer")]
    # The name of this module is a hash of the sources listed, 54 MB that need not travel.
    manifest = json.loads((unpacked / _CAKE_MANIFEST).read_text()) | {"source_files": []}
    (unpacked / _CAKE_MANIFEST).write_text(json.dumps(manifest))

    for name in packages.MODULES.values():
        if name.startswith("flashinfer"):
            importlib.import_module(name)
    for name in ("sampling", "topk", "cake_sampling"):
        spec = getattr(sys.modules[f"flashinfer.jit.{name}"], f"gen_{name}_module")()
        spec.build()
        target = kept / spec.aot_path.relative_to(unpacked)
        _copy(spec.jit_library_path, target)
        subprocess.run(["strip", target], check=True)

    files = [Path(vars(module).get("__file__") or "") for module in list(sys.modules.values())]
    files += [unpacked / _CAKE_MANIFEST, unpacked / _CAKE / "cake_sampling_binding.cuh"]
    files.append(unpacked / "flashinfer/data/include/flashinfer/utils.cuh")  # It wants the folder.
    for file in files:
        if file.is_relative_to(unpacked / "flashinfer"):
            _copy(file, kept / file.relative_to(unpacked))


def _prepare_peers(work: Path, out: Path, architecture: int, multiprocessors: int) -> None:
    unpacked, kept = work / "unpacked", out / "python"
    _unpack(work / "wheels", unpacked)
    unpacked = unpacked.resolve()
    shutil.rmtree(kept, ignore_errors=True)
    unused = shutil.ignore_patterns("include", "src", "3rdparty", "cython", "__pycache__")
    for folder in (unpacked / "tvm_ffi", *unpacked.glob("apache_tvm_ffi-*")):
        shutil.copytree(folder, kept / folder.name, ignore=unused)
    for name in _TRITON_FILES:
        _copy(unpacked / name, kept / name)
    pins = re.findall(r"^(\S+)==(\S+)", _REQUIREMENTS.read_text(), re.MULTILINE)
    (out / "versions.json").write_text(json.dumps(dict(pins)))

    suffix = "a" if architecture >= 90 else ""
    os.environ["FLASHINFER_CUDA_ARCH_LIST"] = f"{architecture / 10}{suffix}"
    os.environ.setdefault("FLASHINFER_WORKSPACE_BASE", str(work))
    sys.path.append(str(unpacked))
    _build_flashinfer(unpacked, kept)
    sys.path.pop()
    for package in ("flashinfer", "vllm", "xgrammar"):
        (kept / package / "__init__.py").touch()  # So that no installed copy is preferred.

    print("Compiling the Triton kernels", flush=True)
    packages.use(out)
    importlib.import_module("rehearsal").compile_kernels(architecture, multiprocessors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"), help="CMake's build folder")
    parser.add_argument("--work", type=Path, default=Path("build/peers"), help="for the downloads")
    parser.add_argument("--out", type=Path, default=Path("dist/peers"))
    parser.add_argument("--architecture", type=int, default=90, help="of the GPU, as in sm_90")
    parser.add_argument("--multiprocessors", type=int, default=132, help="of the GPU")
    parser.add_argument("--library-only", action="store_true", help="after a change to logitd")
    arguments = parser.parse_args()
    sys.dont_write_bytecode = True
    _copy_library(arguments.build, arguments.out)
    if not arguments.library_only:
        work, out = arguments.work.resolve(), arguments.out.resolve()
        _prepare_peers(work, out, arguments.architecture, arguments.multiprocessors)


if __name__ == "__main__":
    main()
