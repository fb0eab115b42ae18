// Takes a warpgroup's 64 x TileY results to global memory, a box at a time through two buffers in shared memory.
#pragma once

#include "kernels/common/formats.h"
#include "kernels/common/tile_order.h"
#include "kernels/hopper/tiles.h"

namespace tr8::hopper {

template <int TileY>
class ResultStore {
 public:
  using Buffer = Tile<kMmaRows>;
  using Results = float[TileY / 2];  // In the order of wgmma's sums. An int32 travels as its bits.

  TR8_DEVICE ResultStore(const GemmParams& p, const TensorMap& map, Buffer (&buffers)[2], int warpgroup)
      : p_(p), map_(map), buffers_(buffers), warpgroup_(warpgroup) {}

  TR8_DEVICE void store(const GemmTile& tile, const Results& results) {
    asm volatile("" : "+r"(thread_));  // Or every address below is computed early, and held through the main loop.
    if constexpr (TileY >= kMmaRows) {
      if (p_.out_by_tma) {
        return OneOf<Format::bf16, Format::fp16>::select(p_.out.format, [&]<Format F>() {
          p_.out.row_stride == 2 ? by_copy_engine<F, true>(tile, results) : by_copy_engine<F, false>(tile, results);
        });
      }
    }
    by_threads(tile, results);
  }

  // Shared memory must outlive the last copy out of it.
  TR8_DEVICE void finish() const {
    if (thread_ == 0) wait_for_stored_boxes();
  }

 private:
  TR8_DEVICE uint32_t own_x(int h) const {
    return thread_ / kWaveSize * kFragmentRows + fragment_row(thread_ / 4 % 8, h);
  }
  TR8_DEVICE uint32_t own_y(int j, int e) const { return 8 * j | 2 * (thread_ % 4) | e; }

  // One barrier a box is enough: whoever passes it knows that the other buffer has been read.
  TR8_DEVICE Buffer& next_buffer() { return buffers_[current_ ^= 1]; }
  TR8_DEVICE void sync_warpgroup() const { sync_named(1 + warpgroup_, kWarpgroup); }

  // Boxes of 64 x 64 16-bit results, laid out as the output is.
  template <Format F, bool AlongX>
  TR8_DEVICE void by_copy_engine(const GemmTile& tile, const Results& results) {
    const uint32_t lower_x_first = own_x(0) % 2 ? 0x1032 : 0x3210;
#pragma unroll
    for (int first_y = 0; first_y < TileY; first_y += kMmaRows) {
      Buffer& buffer = next_buffer();
#pragma unroll
      for (int j = 0; j < kMmaRows / 8; ++j) {
        const float* four = &results[first_y / 2 + 4 * j];
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          if constexpr (AlongX) {
            buffer.at<uint32_t>(own_y(j, i), own_x(0) / 2 * 4) =
                permute_bytes(narrow_pair<F>(four[i], four[2 + i]), 0, lower_x_first);
          } else {
            buffer.at<uint32_t>(own_x(i), 2 * own_y(j, 0)) = narrow_pair<F>(four[2 * i], four[2 * i + 1]);
          }
        }
      }
      fence_for_async_readers();
      finish();
      sync_warpgroup();
      if (thread_ == 0) {
        const int x = tile.x + warpgroup_ * kMmaRows, y = tile.y + first_y;
        store_box(Box(map_, p_.out, tile.batch, AlongX ? y : x, AlongX ? x : y), &buffer);
      }
    }
  }

  // Any type and strides. The buffer holds 32 values of y, and each takes two rows for its 64 words.
  TR8_DEVICE void by_threads(const GemmTile& tile, const Results& results) {
    constexpr int kBoxY = TileY < 32 ? TileY : 32, kRunsAlongX = kMmaRows / 4;
    const auto word = [](Buffer& buffer, uint32_t x, uint32_t y) -> float& {
      return buffer.at<float>(x / 32 * 32 + y, x % 32 * 4);
    };
    const bool along_x = p_.out.row_stride <= p_.out.col_stride;
#pragma unroll
    for (int first_y = 0; first_y < TileY; first_y += kBoxY) {
      Buffer& buffer = next_buffer();
#pragma unroll
      for (int i = 0; i < kBoxY / 2; ++i)
        word(buffer, own_x(i / 2 % 2), own_y(i / 4, i % 2)) = results[first_y / 2 + i];
      sync_warpgroup();
#pragma unroll 1
      for (uint32_t run = thread_; run < kRunsAlongX * kBoxY; run += kWarpgroup) {
        // Neighbouring lanes go the way that the output is contiguous.
        const int box_x = 4 * (along_x ? run % kRunsAlongX : run / kBoxY),
                  box_y = along_x ? run / kRunsAlongX : run % kBoxY;
        const int x = tile.x + warpgroup_ * kMmaRows + box_x, y = tile.y + first_y + box_y;
        const float4 four = reinterpret_cast<float4&>(word(buffer, box_x, box_y));
        if (y >= p_.y.size) continue;
        FloatFormats::select(p_.out.format, [&]<Format F>() {
          encode<F, 4>({four.x, four.y, four.z, four.w}).store(tile.out(p_, x, y), p_.out.row_stride, p_.x.size - x);
        });
      }
    }
  }

  const GemmParams& p_;
  const TensorMap& map_;
  Buffer (&buffers_)[2];
  int warpgroup_;
  uint32_t thread_ = thread_index() % kWarpgroup;
  int current_ = 0;
};

}  // namespace tr8::hopper
