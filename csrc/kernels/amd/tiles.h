// Tiles of 8-bit operands: from global memory to LDS as they lie, and from LDS to fragments, transposed if need be.
#pragma once

#include "kernels/amd/mma.h"

namespace tr8::amd {

constexpr int kBankRowBytes = 256;  // What the 64 banks of LDS deliver in a cycle.

// `Size` indices of an operand by `Depth` of its k. Rows are what is contiguous in global memory.
template <Layout L, int Size, int Depth>
struct alignas(kBankRowBytes) SharedTile {
  static constexpr bool kAlongK = L == Layout::along_k;
  static constexpr int kRows = kAlongK ? Size : Depth, kCols = kAlongK ? Depth : Size;
  static_assert(kCols == 32 || kCols == 64 || kCols == 128 || kCols == 256);

  Chunk chunks[kRows * kCols / kChunkBytes];

  // A row's chunks trade places, so that the 16 chunks that LDS serves together lie in different banks. A plain read
  // takes one from each of 16 rows. A transposed read takes two from each of 8 rows (for a block of side 32), or one
  // from each of 8 rows and of the 8 that are 16 further on (side 16).
  static constexpr int swizzle(unsigned row, int col) {
    constexpr int kRowsPerBankRow = kBankRowBytes / kCols;
    const unsigned mask = kAlongK ? row % 16 / kRowsPerBankRow : row % 8 / kRowsPerBankRow * 2 + row / 16 % 2;
    return col ^ static_cast<int>(mask * kChunkBytes);
  }

  // The byte at (first_row + row, first_col + col). The first pair is the wave's, and must not change the swizzle of
  // the second, the lane's. Kept apart, they let one address register serve many reads.
  TR8_DEVICE const char* at(int first_row, int first_col, int row, int col) const {
    const int lane_offset = (row * kCols + swizzle(row, col)) ^ first_col, wave_offset = first_row * kCols;
    return reinterpret_cast<const char*>(chunks) + lane_offset + wave_offset;
  }
};

// A matrix of bytes in global memory. Its rows start on chunks, and `row_stride` is 0 if there is only one.
struct Strip {
  char* data;
  int64_t row_stride;
  int rows, cols;
};

enum class Axis : uint8_t { rows, cols };

// Loads a strip that is one tile across, a tile at a time along the axis `Walk`. It goes from the last tile to the
// first, so that the ragged one is over before any main loop. Loads after those fetch nothing but still count, which
// lets every wait in a pipeline have the same count.
//
// Nothing after the strip's last dword is read, and rows beyond its last become zeros. On a walk along the rows, so do
// the chunks beyond the end of a row.
template <class Tile, Axis Walk, int Waves>
class TileStream {
 public:
  static constexpr int kLoads = sizeof(Tile) / kChunkBytes / kWaveSize / Waves;  // By each wave, for each tile.
  static_assert(sizeof(Tile) / kChunkBytes / kWaveSize % Waves == 0, "the waves must share a tile evenly");

  TR8_DEVICE explicit TileStream(const Strip& strip) {
    // The rows after a lone one must still fall out of range.
    const auto stride = static_cast<uint32_t>(strip.row_stride == 0 ? Tile::kCols : strip.row_stride);
    const int length = Walk == Axis::rows ? strip.rows : strip.cols;
    const auto bytes_spanned = [&](int tile_length) -> uint32_t {
      const int rows = Walk == Axis::rows ? tile_length : lesser(strip.rows, Tile::kRows);
      const int cols = Walk == Axis::cols ? tile_length : lesser(strip.cols, Tile::kCols);
      return rows > 0 && cols > 0 ? (rows - 1) * stride + ceil_div(cols, 4) * 4 : 0;
    };
    tiles_left_ = ceil_div(length, kTileLength);
    ragged_length_ = length - (tiles_left_ - 1) * kTileLength;
    step_ = Walk == Axis::rows ? kTileLength * stride : kTileLength;
    next_ = strip.data + int64_t{tiles_left_ - 1} * step_;
    next_bytes_ = length > 0 ? bytes_spanned(ragged_length_) : 0;
    whole_bytes_ = bytes_spanned(kTileLength);
    // A wave can only fill a contiguous run of LDS, so the swizzle is in the addresses that its lanes read.
#pragma unroll
    for (int i = 0; i < kLoads; ++i) offsets_[i] = col(i) < strip.cols ? row(i) * stride + col(i) : kBeyondAnyBuffer;
  }

  TR8_DEVICE void load_next(Tile& tile) {
    const Buffer buffer = make_buffer(next_, next_bytes_);
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      load_chunks_to_lds(&tile.chunks[(i * Waves + wave_) * kWaveSize], buffer, offsets_[i]);
    }
    next_ -= step_;
    next_bytes_ = --tiles_left_ > 0 ? whole_bytes_ : 0;
  }

  // On a walk along the columns, the first tile brings whatever follows the end of each row. This zeroes it. A lane
  // mends the chunks that it loaded itself, and so needs no barrier first.
  TR8_DEVICE void clear_row_ends(Tile& first_tile) const {
    if (Walk == Axis::rows || ragged_length_ == kTileLength) return;
    wait_for_memory<0>();
#pragma unroll
    for (int i = 0; i < kLoads; ++i) first_tile.chunks[own_chunk(i)] &= first_bytes(ragged_length_ - col(i));
  }

 private:
  static constexpr int kTileLength = Walk == Axis::rows ? Tile::kRows : Tile::kCols;
  static constexpr int kChunksPerRow = Tile::kCols / kChunkBytes;

  // Where a lane's chunk lands, and where in the tile it comes from.
  static TR8_DEVICE int own_chunk(int load) { return load * Waves * kWaveSize + thread_index(); }
  static TR8_DEVICE int row(int load) { return own_chunk(load) / kChunksPerRow; }
  static TR8_DEVICE int col(int load) {
    return Tile::swizzle(row(load), own_chunk(load) % kChunksPerRow * kChunkBytes);
  }

  static TR8_DEVICE Chunk first_bytes(int count) {
    Chunk mask;
#pragma unroll
    for (int i = 0; i < 4; ++i) mask[i] = static_cast<int>((1ULL << 8 * lesser(greater(count - 4 * i, 0), 4)) - 1);
    return mask;
  }

  char* next_;
  uint32_t step_, next_bytes_, whole_bytes_;
  int tiles_left_, ragged_length_;
  int wave_ = wave_index();
  uint32_t offsets_[kLoads];
};

// The fragment of the block that starts at index `first` and at `k`. The lane takes the block's row `row`.
template <class Shape, int Size, int Depth>
TR8_DEVICE Fragment read_fragment(const SharedTile<Layout::along_k, Size, Depth>& tile, int first, int k,
                                  int row = Shape::place()) {
  Fragment fragment;
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const char* address = tile.at(first, k + Shape::k_of(i, 0), row, Shape::k_of(0, Shape::group()));
    fragment.chunks[i] = *reinterpret_cast<const Chunk*>(address);
  }
  return fragment;
}

// The same fragment from a tile whose rows are k. Each 16 lanes need 16 columns of the tile, and a chunk is 16 rows of
// them: two of the matrices in read_transposed_bytes' diagram, one above the other.
template <class Shape, int Size, int Depth>
TR8_DEVICE Fragment read_fragment(const SharedTile<Layout::transposed, Size, Depth>& tile, int first, int k) {
  const int row = Shape::k_of(0, Shape::group()) + lane_index() % 16 / 2;
  const int col = Shape::place() / 16 * 16 + lane_index() % 2 * 8;
  Fragment fragment;
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    fragment.chunks[i].lo = read_transposed_bytes(tile.at(k + Shape::k_of(i, 0), first, row, col));
    fragment.chunks[i].hi = read_transposed_bytes(tile.at(k + Shape::k_of(i, 0) + 8, first, row, col));
  }
  return fragment;
}

// Calls `use(step, block, read(step, block))` for each block of each step, with the reads a few calls ahead. Left to
// itself, the compiler puts each read next to its use, and the matrix unit waits for LDS.
template <int Steps, int Blocks, class Read, class Use>
TR8_DEVICE void read_ahead(Read read, Use use) {
  constexpr int kCount = Steps * Blocks, kAhead = 2;
  Fragment fragments[kCount];
#pragma unroll
  for (int next = 0; next < kCount + kAhead; ++next) {
    if (next < kCount) fragments[next] = read(next / Blocks, next % Blocks);
    pin_schedule();
    if (const int i = next - kAhead; i >= 0) use(i / Blocks, i % Blocks, fragments[i]);
    pin_schedule();
  }
}

}  // namespace tr8::amd
