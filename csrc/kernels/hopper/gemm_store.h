// Takes a warpgroup's results to global memory, a box at a time through two buffers in shared memory.
#pragma once

#include "kernels/common/formats.h"
#include "kernels/common/tile_order.h"
#include "kernels/hopper/tiles.h"

namespace tr8::hopper {

// Results come in the order of wgmma's sums, and an int32 travels as its bits.
template <int TileY>
class ResultStore {
 public:
  using Buffer = Tile<kMmaRows>;

  TR8_DEVICE ResultStore(const GemmParams& p, const TensorMap& map, Buffer (&buffers)[2], int warpgroup)
      : p_(p), map_(map), buffers_(buffers), warpgroup_(warpgroup) {}

  // Shared memory must outlive the last copy out of it.
  TR8_DEVICE ~ResultStore() { wait_for_copy_engine(); }

  // `produce<BiasAlongY>(first_y, results)` gives the results from one column on. The matrix unit idles meanwhile, so
  // the usual cases branch once here and then run straight through.
  TR8_DEVICE void store(const GemmTile& tile, auto produce) {
    asm volatile("" : "+r"(thread_));  // Or every address below is computed early, and held through the main loop.
    if constexpr (TileY >= kBoxY) {
      if (p_.out_by_tma) {
        return OneOf<Format::bf16, Format::fp16>::select(p_.out.format, [&]<Format F>() {
          p_.out.row_stride == 2 ? by_copy_engine<F, true>(tile, produce) : by_copy_engine<F, false>(tile, produce);
        });
      }
    }
#pragma unroll
    for (int first_y = 0; first_y < TileY; first_y += kWideBoxY) {
      float results[kWideBoxY / 2];
      produce.template operator()<true>(first_y, results);
      by_threads(tile, tile.x + warpgroup_ * kMmaRows, tile.y + first_y, results);
    }
  }

 private:
  // The columns that a buffer holds of 16-bit and of 32-bit results.
  static constexpr int kBoxY = 64, kWideBoxY = TileY < 32 ? TileY : 32;

  TR8_DEVICE uint32_t own_x(int h) const {
    return thread_ / kWaveSize * kFragmentRows + fragment_row(thread_ / 4 % 8, h);
  }
  TR8_DEVICE uint32_t own_y(int j, int e) const { return 8 * j | 2 * (thread_ % 4) | e; }

  // One barrier a buffer is enough: whoever passes it knows that the other buffer has been read.
  TR8_DEVICE Buffer& next_buffer() { return buffers_[current_ ^= 1]; }
  TR8_DEVICE void sync_warpgroup() const { sync_named(1 + warpgroup_, kWarpgroup); }
  TR8_DEVICE void wait_for_copy_engine() const {
    if (thread_ == 0) wait_for_stored_boxes();
  }

  // 16-bit results, laid out in the buffer as they are in the output. A bias lies along the output's contiguous side.
  template <Format F, bool AlongX>
  TR8_DEVICE void by_copy_engine(const GemmTile& tile, auto produce) {
    const uint32_t lower_x_first = own_x(0) % 2 ? 0x1032 : 0x3210;
    const auto first_word = [&](int i) {
      return AlongX ? Buffer::offset(own_y(0, i), own_x(0) / 2 * 4) : Buffer::offset(own_x(i), 2 * own_y(0, 0));
    };
    const uint32_t first_words[] = {first_word(0), first_word(1)};
#pragma unroll
    for (int first_y = 0; first_y < TileY; first_y += kBoxY) {
      float results[kBoxY / 2];
      produce.template operator()<!AlongX>(first_y, results);
      Buffer& buffer = next_buffer();
      const auto word = [&](uint32_t offset) -> uint32_t& {
        return *reinterpret_cast<uint32_t*>(buffer.bytes + offset);
      };
#pragma unroll
      for (int j = 0; j < kBoxY / 8; ++j) {
        const float* four = &results[4 * j];
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          if constexpr (AlongX) {
            word(first_words[i] + j * 8 * 128) = permute_bytes(narrow_pair<F>(four[i], four[2 + i]), 0, lower_x_first);
          } else {
            word(first_words[i] ^ j * 16) = narrow_pair<F>(four[2 * i], four[2 * i + 1]);
          }
        }
      }
      fence_for_async_readers();
      wait_for_copy_engine();
      sync_warpgroup();
      if (thread_ == 0) {
        const int x = tile.x + warpgroup_ * kMmaRows, y = tile.y + first_y;
        store_box(Box(map_, p_.out, tile.batch, AlongX ? y : x, AlongX ? x : y), &buffer);
      }
    }
  }

  // Any type and strides. Each y takes two rows of the buffer for its 64 words.
  TR8_DEVICE void by_threads(const GemmTile& tile, int first_x, int first_y, const float* results) {
    constexpr int kRunsAlongX = kMmaRows / 4;
    Buffer& buffer = next_buffer();
    const auto word = [&](uint32_t x, uint32_t y) -> float& { return buffer.at<float>(x / 32 * 32 + y, x % 32 * 4); };
#pragma unroll
    for (int i = 0; i < kWideBoxY / 2; ++i) word(own_x(i / 2 % 2), own_y(i / 4, i % 2)) = results[i];
    sync_warpgroup();

    const bool along_x = p_.out.row_stride <= p_.out.col_stride;  // Neighbouring lanes follow the output's order.
#pragma unroll 1
    for (int run = static_cast<int>(thread_); run < kRunsAlongX * kWideBoxY; run += kWarpgroup) {
      const int x = 4 * (along_x ? run % kRunsAlongX : run / kWideBoxY),
                y = along_x ? run / kRunsAlongX : run % kWideBoxY;
      const float4 four = reinterpret_cast<float4&>(word(x, y));
      if (first_y + y >= p_.y.size) continue;
      FloatFormats::select(p_.out.format, [&]<Format F>() {
        encode<F, 4>({four.x, four.y, four.z, four.w})
            .store(tile.out(p_, first_x + x, first_y + y), p_.out.row_stride, p_.x.size - first_x - x);
      });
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
