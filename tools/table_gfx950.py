"""The matrix kernels of gfx950."""

from collections.abc import Iterator
from itertools import product

from tools.rows import (
    ALONG_K,
    ATTENTION_VARIANTS,
    RARE_PAIRS,
    TRANSPOSED,
    TUNED_PAIRS,
    AttentionSpec,
    GemmSpec,
    Kernel,
    Tile,
)


def kernels() -> Iterator[Kernel]:
    yield from ()
