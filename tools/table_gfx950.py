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

WAVE_SIZE = 64

LARGE = Tile(256, 256, 128, waves_x=2, waves_y=4, stages=2)
MEDIUM = Tile(128, 128, 128, waves_x=2, waves_y=4, stages=4)
SMALL = Tile(64, 32, 256, waves_x=2, waves_y=2, stages=4)


def kernels() -> Iterator[Kernel]:
    for formats, tile in [*product(TUNED_PAIRS, [LARGE, MEDIUM, SMALL]), *product(RARE_PAIRS, [MEDIUM])]:
        for x_layout, y_layout in product([ALONG_K, TRANSPOSED], repeat=2):
            yield GemmSpec(formats, (x_layout, y_layout), tile).kernel("amd", tile.waves_x * tile.waves_y * WAVE_SIZE)
    for variant in ATTENTION_VARIANTS:
        yield AttentionSpec(*variant, tile_q=256, tile_keys=128, stages=4).kernel("amd", 8 * WAVE_SIZE)
