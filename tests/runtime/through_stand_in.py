"""Runs ops through the real HIP launcher and the stand-in library named by the first argument.

It has a process of its own, since the stand-in cannot be unloaded and must not meet a real HIP runtime.
"""

import ctypes
import re
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import tr8
from tr8 import _C
from tr8._runtime import PACKS, running_on

with pytest.raises(RuntimeError, match="PyTorch has not loaded libamdhip64"):
    _C.open_hip_device(PACKS, 0)

hip = ctypes.CDLL(sys.argv[1])
launched_on = []


@ctypes.CFUNCTYPE(*[ctypes.c_int] * 2, *[ctypes.c_char_p] * 2, ctypes.POINTER(ctypes.c_uint), ctypes.c_void_p)
def simulate(device, path, name, sizes, argument):
    listing = Path(path.decode()).with_suffix(".listing").read_text()
    size = int(re.search(r"\.size: +(\d+)\n +\.value_kind: +by_value", listing)[1])
    _C.CodeObject(listing).run(
        name.decode(), sizes[:3], sizes[3:6], ctypes.string_at(argument, size), [(0, 2**63, True)]
    )
    launched_on.append(device)
    return 1


def current_device():
    device = ctypes.c_int()
    hip.hipGetDevice(ctypes.byref(device))
    return device.value


def multiply_on(device):
    a, b = (torch.randint(-128, 128, shape, dtype=torch.int8) for shape in [(70, 96), (96, 80)])
    before = current_device()
    with running_on(device) as run:
        assert torch.equal(tr8.gemm(a, b).long(), a.long() @ b.long())
    assert current_device() == before
    return [(launch.kernel.split("_")[0], launch.target) for launch in run.launches]


torch.manual_seed(0)
hip.set_launch_callback(simulate)
first, second, unknown = (_C.open_hip_device(PACKS, ordinal) for ordinal in range(3))
assert [first.architecture, second.architecture, unknown.architecture] == ["gfx950", "gfx950", "gfx9999"]

hip.hipSetDevice(1)
assert multiply_on(first) == multiply_on(second) == [("gemm", "gfx950")]
with ThreadPoolExecutor(1) as fresh_thread:
    assert fresh_thread.submit(multiply_on, second).result() == [("gemm", "gfx950")]
assert launched_on == [0, 1, 1]
assert hip.count_modules() == 2  # Once for each device.

q, v = torch.zeros(1, 1, 4, 64, dtype=torch.int8), torch.full((1, 1, 4, 64), 2.0)
with running_on(first):
    data, scale = tr8.quantize(v, torch.float8_e4m3fn)
    assert torch.equal(tr8.attention(q, q, data, v_scale=scale[0, 0, 0]).float(), v)
assert launched_on[3:] == [0, 0]

with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    assert multiply_on(unknown) == multiply_on(unknown) == [("portable", "gfx9999")]
assert ["no kernels for gfx9999" in str(warning.message) for warning in caught] == [True]

with pytest.raises(RuntimeError, match="HIP says invalid device ordinal"):
    _C.open_hip_device(PACKS, 3)
