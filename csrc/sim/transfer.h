// How a load or store of each width meets the registers. LDS and global memory share it.
#pragma once

#include <cstring>

#include "sim/bits.h"
#include "sim/wave.h"

namespace tr8::sim {

// The variant of a load or store narrower than a dword.
enum Narrow : u8 {
  kSigned = 1,
  kLowHalf = 2,   // _d16
  kHighHalf = 4,  // _d16_hi
};

constexpr std::pair<const char*, unsigned> kNarrowSuffixes[] = {{"", 0}, {"_d16", kLowHalf}, {"_d16_hi", kHighHalf}};

constexpr unsigned dwords_in(unsigned bytes) { return (bytes + 3) / 4; }

// A narrow load's dword. With ECC on, as on every gfx950, a d16 load does not keep the register's other half.
template <unsigned kBytes>
u32 widen(u32 loaded, unsigned variant) {
  if constexpr (kBytes < 4) {
    if ((variant & kSigned) != 0) loaded = static_cast<u32>(sign_extend(loaded, 8 * kBytes));
    if ((variant & (kLowHalf | kHighHalf)) != 0) loaded = with_half(kJunk, (variant & kHighHalf) != 0, loaded);
  }
  return loaded;
}

// Puts loaded pieces in the destination, from its dword `first` on. They may not be used until `load` is waited for.
template <unsigned kBytes>
void deliver(Wave& wave, const Instruction& in, const Pieces& pieces, Ticket load, unsigned first = 0) {
  for (unsigned dword = 0; dword < dwords_in(kBytes); ++dword) {
    Lanes values;
    for (unsigned lane = 0; lane < kLanes; ++lane) values[lane] = widen<kBytes>(pieces[lane][dword], in.opcode.variant);
    wave.set_vector(in.operands[0], first + dword, values, wave.exec(), load);
  }
}

// The pieces that a store takes from `data`.
template <unsigned kBytes>
Pieces collect(const Wave& wave, const Instruction& in, const Operand& data) {
  const unsigned shift = kBytes < 4 && (in.opcode.variant & kHighHalf) != 0 ? 16 : 0;
  Pieces pieces;
  for (unsigned dword = 0; dword < dwords_in(kBytes); ++dword) {
    const Lanes& values = wave.vector(data, dword);
    for (unsigned lane = 0; lane < kLanes; ++lane) pieces[lane][dword] = values[lane] >> shift;
  }
  return pieces;
}

// Checks and makes an LDS write, for a store or a direct load.
template <unsigned kBytes>
void write_lds(Wave& wave, const LdsAccess& access, const Pieces& pieces) {
  wave.open_lds(access, &pieces);
  for_each_lane(access.lanes,
                [&](unsigned lane) { std::memcpy(wave.group.lds.at(access.addresses[lane]), &pieces[lane], kBytes); });
}

}  // namespace tr8::sim
