"""Compiles HIP and Triton kernels for gfx950 and launches them on the simulator, on CPU tensors."""

import functools
import shutil
import struct
import subprocess
import tempfile
from pathlib import Path

import pytest
import torch

from tools.listing import make_listing
from tr8 import _C

CLANG = "clang++-22"
HIP_FLAGS = ["-xhip", "--cuda-device-only", "--no-gpu-bundle-output", "-nogpulib", "-nogpuinc", "-std=c++20", "-O3"]
PRELUDE = Path(__file__).with_name("prelude.h")

needs_llvm = pytest.mark.skipif(
    not (shutil.which(CLANG) and shutil.which("llvm-objdump-22")), reason="clang 22 and LLVM 22 are not installed"
)


def listing_of(binary: bytes) -> str:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.hsaco")
        path.write_bytes(binary)
        return make_listing(path)


@functools.cache
def hip_binary(source: str, *flags: str, target: str = "gfx950") -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.hsaco")
        command = [CLANG, *HIP_FLAGS, f"--offload-arch={target}", *flags, "-include", PRELUDE, "-", "-o", path]
        subprocess.run(command, input=source, text=True, check=True)
        return path.read_bytes()


@functools.cache
def compile_hip(source: str, *flags: str) -> _C.CodeObject:
    return _C.CodeObject(listing_of(hip_binary(source, *flags)))


def launch(code, kernel, *arguments, grid=(1, 1, 1), block=(64, 1, 1), read_only=(), **options) -> _C.Counters:
    """Passes tensors as pointers, None as a null one, ints as int32 and floats as float32."""
    layout, values, regions = "", [], []
    for argument in arguments:
        if isinstance(argument, torch.Tensor):
            storage = argument.untyped_storage()
            regions.append((storage.data_ptr(), storage.nbytes(), not any(argument is other for other in read_only)))
        layout += {int: "i", float: "f"}.get(type(argument), "P")
        values.append(argument.data_ptr() if isinstance(argument, torch.Tensor) else argument or 0)
    return code.run(kernel, grid, block, struct.pack(layout, *values), regions, **options)
