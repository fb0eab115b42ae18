// The GEMM of gfx950, for 8-bit operands in any layout.
//
// A step along K is one phase or, if its fragments would not fit beside the sums, two: each takes a slice of the tile
// along x, and the first also takes all of Y. LDS is a ring of such phases. In each, a wave reads its fragments,
// refills the place of the phase before, and then multiplies while the other wave of its SIMD reads.
#pragma once

#include <utility>

#include "kernels/amd/results.h"
#include "kernels/amd/schedule.h"
#include "kernels/amd/tiles.h"
#include "kernels/common/epilogue.h"
#include "kernels/common/tile_order.h"

namespace tr8::amd {

// The scales and biases of one side of a tile, in LDS. Interleaved, they would be read with bank conflicts.
template <int Size>
struct SharedAffines {
  alignas(kChunkBytes) float scales[Size], biases[Size];

  // Each thread fetches the one at its own `index`, if there is one.
  TR8_DEVICE void fetch(const GemmSide& side, Batch batch, int first, int index) {
    if (index >= Size) return;
    Affine affine[1];
    load_affines(side, batch, affine, [&](int) { return first + index; });
    scales[index] = affine[0].scale;
    biases[index] = affine[0].bias;
  }

  TR8_DEVICE Affine operator[](int index) const { return {scales[index], biases[index]}; }
};

template <GemmSpec Spec>
class Gemm {
  static constexpr int kWaves = Spec.waves_x * Spec.waves_y;

 public:
  using Arguments = GemmParams;
  static constexpr int kThreads = kWaves * kWaveSize;

  static TR8_DEVICE void run(const GemmParams& p) {
    TR8_SHARED Shared shared;
    const GemmTile tile = tile_at<Spec.tile_x, Spec.tile_y, kBand>(p, workgroup_by_xcd(count_tiles(p) / kXcds));

    Feed feed(p, tile, std::make_integer_sequence<int, kSlices>());
#pragma unroll
    for (int phase = 0; phase < kPhasesAhead; ++phase) feed.load(shared, 0, phase);
    shared.x_affines.fetch(p.x, tile.batch, tile.x, thread_index());
    shared.y_affines.fetch(p.y, tile.batch, tile.y, kThreads - 1 - thread_index());
    feed.clear_row_ends(shared.stage(0));

    Sums sums = {};
    multiply(shared, feed, ceil_div(tile.k_end - tile.k_begin, Spec.tile_k), sums);
    store(p, tile, shared, sums);
  }

 private:
  // X is the instruction's A, which makes a lane's sums neighbours along x.
  using Op = Mma<Spec.x_format, Spec.y_format, 16>;

  static constexpr int kBand = 4;  // An XCD's 32 compute units then work on 4 x 8 tiles.
  static constexpr int kSlices = Spec.tile_x * Spec.tile_y / kThreads > 64 ? 2 : 1;
  static constexpr int kSliceX = Spec.tile_x / kSlices;

  // A wave's blocks in one phase, and the sums of all its phases.
  static constexpr int kBlocksX = kSliceX / Spec.waves_x / Op::kSide;
  static constexpr int kBlocksY = Spec.tile_y / Spec.waves_y / Op::kSide;
  static constexpr int kBlocksK = Spec.tile_k / Op::kDepth;
  using Sums = Op::Sums[kSlices][kBlocksX][kBlocksY];

  // Where those blocks start in a slice.
  static TR8_DEVICE int wave_x() { return thread_index() / kWaveSize % Spec.waves_x * kBlocksX * Op::kSide; }
  static TR8_DEVICE int wave_y() { return thread_index() / kWaveSize / Spec.waves_x * kBlocksY * Op::kSide; }

  template <class Body>
  static TR8_DEVICE void for_each_block(Body body) {
#pragma unroll
    for (int j = 0; j < kBlocksY; ++j) {
#pragma unroll
      for (int i = 0; i < kBlocksX; ++i) body(i, j);
    }
  }

  using XTile = SharedTile<Spec.x_layout, kSliceX, Spec.tile_k>;
  using YTile = SharedTile<Spec.y_layout, Spec.tile_y, Spec.tile_k>;
  using Results = ResultTile<Op, kBlocksY * Op::kSide, kBlocksX * Op::kSide>;

  struct Stage {
    XTile x[kSlices];
    YTile y;
  };

  struct Shared {
    union {
      Stage stages[Spec.stages];
      Results results[kWaves];
    };
    SharedAffines<Spec.tile_x> x_affines;
    SharedAffines<Spec.tile_y> y_affines;
    static_assert(Spec.tile_x <= kThreads && Spec.tile_y <= kThreads);

    TR8_DEVICE Stage& stage(unsigned step) { return stages[step % Spec.stages]; }
  };

  // ---- The loads

  template <class Tile>
  using Stream = TileStream<Tile, Tile::kAlongK ? Axis::cols : Axis::rows, kWaves>;

  // They run all but one phase of the ring ahead. A wait is for the next phase only, and leaves the others in flight.
  static constexpr int kPhasesAhead = Spec.stages * kSlices - 1;
  static constexpr int kLoadsPerStep = kSlices * Stream<XTile>::kLoads + Stream<YTile>::kLoads;
  static constexpr int kLoadsInFlight = (kPhasesAhead - 1) / kSlices * kLoadsPerStep;
  static_assert((kPhasesAhead - 1) % kSlices == 0, "the phases in flight must add up to whole steps");

  class Feed {
   public:
    template <int... Slice>
    TR8_DEVICE Feed(const GemmParams& p, const GemmTile& tile, std::integer_sequence<int, Slice...>)
        : x_{stream<XTile>(p.x, tile, tile.x + Slice * kSliceX)...}, y_(stream<YTile>(p.y, tile, tile.y)) {}

    // Loads the phase that comes `phases` after the first of `step`.
    TR8_DEVICE void load(Shared& shared, int step, int phases) {
      Stage& stage = shared.stage(step + phases / kSlices);
      const int slice = phases % kSlices;
      x_[slice].load_next(stage.x[slice]);
      if (slice == 0) y_.load_next(stage.y);
    }

    // Zeros on one side would not do: what follows a row on the other may be NaN.
    TR8_DEVICE void clear_row_ends(Stage& first) const {
#pragma unroll
      for (int slice = 0; slice < kSlices; ++slice) x_[slice].clear_row_ends(first.x[slice]);
      y_.clear_row_ends(first.y);
    }

   private:
    template <class Tile>
    static TR8_DEVICE Stream<Tile> stream(const GemmSide& side, const GemmTile& tile, int first) {
      char* const corner = side.operand.at(tile.batch, first, tile.k_begin);
      const int size = side.size - first, depth = tile.k_end - tile.k_begin;
      return Stream<Tile>(Tile::kAlongK ? Strip{corner, side.operand.row_stride, size, depth}
                                        : Strip{corner, side.operand.col_stride, depth, size});
    }

    Stream<XTile> x_[kSlices];
    Stream<YTile> y_;
  };

  // ---- The main loop

  template <int Blocks>
  using Fragments = Fragment[Blocks][kBlocksK];

  static TR8_DEVICE void multiply(Shared& shared, Feed& feed, int steps, Sums& sums) {
    wait_for_memory<kLoadsInFlight>();
    stagger_waves();
    int step = 0;
    do {
      Fragments<kBlocksX> x;
      Fragments<kBlocksY> y;
#pragma unroll
      for (int slice = 0; slice < kSlices; ++slice) {
        barrier();  // This phase has landed, and every wave has read the one before.
        if (slice == 0) read_fragments(shared.stage(step).y, wave_y(), y);
        read_fragments(shared.stage(step).x[slice], wave_x(), x);
        feed.load(shared, step, slice + kPhasesAhead);
        wait_for_memory<kLoadsInFlight>();

        barrier();
        set_priority<1>();
#pragma unroll
        for (int k = 0; k < kBlocksK; ++k) {
          for_each_block([&](int i, int j) { Op::accumulate(sums[slice][i][j], x[i][k], y[j][k]); });
        }
        set_priority<0>();
      }
    } while (++step < steps);
    rejoin_waves();
  }

  template <class Tile, int Blocks>
  static TR8_DEVICE void read_fragments(const Tile& tile, int first, Fragments<Blocks>& fragments) {
#pragma unroll
    for (int i = 0; i < Blocks; ++i) {
#pragma unroll
      for (int k = 0; k < kBlocksK; ++k) {
        fragments[i][k] = read_fragment<Op>(tile, first + i * Op::kSide, k * Op::kDepth);
      }
    }
  }

  // ---- The epilogue

  static TR8_DEVICE void store(const GemmParams& p, const GemmTile& tile, Shared& shared, const Sums& sums) {
    Results& results = shared.results[wave_index()];
    // The tile's corner of the output, with y for its rows.
    const View out{.data = tile.out(p, tile.x, tile.y),
                   .row_stride = p.out.col_stride,
                   .col_stride = p.out.row_stride,
                   .format = p.out.format};
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice) {
      for_each_block([&](int i, int j) { results.put(j * Op::kSide, i * Op::kSide, sums[slice][i][j]); });

      const int x = slice * kSliceX + wave_x() + Results::lane_col();
      Affine x_affines[Results::kRun];
#pragma unroll
      for (int i = 0; i < Results::kRun; ++i) x_affines[i] = shared.x_affines[x + i];

      results.for_each_run(p.y.size - tile.y - wave_y(), [&](int row, const Results::Run& run) {
        const int y = wave_y() + row;
        float values[Results::kRun];
        if (out.format == Format::int32) {
          __builtin_memcpy(values, run, sizeof(run));  // Stored as fp32 is, which keeps the bits.
        } else {
#pragma unroll
          for (int i = 0; i < Results::kRun; ++i) {
            values[i] = finish(static_cast<float>(run[i]), x_affines[i], shared.y_affines[y]);
          }
        }
        store_run<FloatFormats>(out, {}, y, x, p.x.size - tile.x - x, values);
      });
    }
  }
};

}  // namespace tr8::amd
