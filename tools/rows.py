"""The rows of the kernel table, and their spelling in C++ (csrc/kernels/common/params.h and csrc/plan/table.h)."""

from itertools import product
from typing import NamedTuple

ALONG_K, TRANSPOSED = "along_k", "transposed"
TUNED_PAIRS = [("int8", "int8"), ("e4m3", "e4m3")]
RARE_PAIRS = [("e4m3", "e5m2"), ("e5m2", "e4m3"), ("e5m2", "e5m2")]
ATTENTION_VARIANTS = list(product(["int8", "e4m3"], [64, 128], [False, True]))


class Kernel(NamedTuple):
    name: str
    header: str  # Under csrc/kernels.
    body: str  # The C++ type whose `run` is the kernel.
    threads: int
    resident: int = 1  # Workgroups that fit on one compute unit.
    config: str = ""
    spec: str = "{}"

    def source(self) -> str:
        return (
            f'#include "kernels/{self.header}"\n'
            f"namespace tr8 {{\nusing Body = {self.body};\nTR8_KERNEL({self.name}, {self.threads}, Body)\n}}\n"
        )

    def row(self, target: str) -> str:
        return f'{{"{self.name}", "{target}", "{self.config}", {self.threads}, {self.resident}, {self.spec}}},\n'


class Tile(NamedTuple):
    x: int
    y: int
    k: int
    waves_x: int
    waves_y: int
    stages: int
    cluster: int = 1
    resident: int = 1


class GemmSpec(NamedTuple):
    formats: tuple[str, str]
    layouts: tuple[str, str]
    tile: Tile
    fast_accum: bool = False

    def kernel(self, family: str, threads: int) -> Kernel:
        tile = self.tile
        config = f"{tile.x}x{tile.y}"
        layouts = "".join("t" if layout == "transposed" else "k" for layout in self.layouts)
        name = "_".join(["gemm", *self.formats, layouts, config] + ["fast"] * self.fast_accum)
        fields = [f"Format::{each}" for each in self.formats] + [f"Layout::{each}" for each in self.layouts]
        fields += map(str, [tile.x, tile.y, tile.k, tile.waves_x, tile.waves_y, tile.stages, tile.cluster])
        spec = f"GemmSpec{{{', '.join(fields)}, {str(self.fast_accum).lower()}}}"
        return Kernel(name, f"{family}/gemm.h", f"{family}::Gemm<{spec}>", threads, tile.resident, config, spec)


class AttentionSpec(NamedTuple):
    qk_format: str
    head_dim: int
    key_scales: bool
    tile_q: int
    tile_keys: int
    stages: int

    def kernel(self, family: str, threads: int) -> Kernel:
        config = f"{self.tile_q}x{self.tile_keys}"
        name = "_".join(["attention", self.qk_format, f"d{self.head_dim}", config] + ["keyscales"] * self.key_scales)
        spec = f"AttentionSpec{{Format::{', '.join(str(field).lower() for field in self)}}}"
        return Kernel(name, f"{family}/attention.h", f"{family}::Attention<{spec}>", threads, 1, config, spec)
