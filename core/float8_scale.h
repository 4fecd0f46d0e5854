#pragma once

// NVRTC compiles this too, so it includes nothing.
namespace mezzo {

/// The bits of a float32 magnitude are at least these if it is not finite.
constexpr unsigned kInfinityBits = 0x7F800000;

/// The power of two by which a tensor is divided before its cast to 8 bits, given the float32 bits
/// of its largest magnitude. It moves in steps, 2 for E4M3 and 8 for the wider E5M2, so that it is
/// seldom another than in the training step before.
constexpr int float8_exponent(unsigned amax_bits, bool is_e5m2) {
  // The formats reach 1.75 * 2^8 and 1.75 * 2^15, and amax is at most 1.75 * 2^top.
  const int top = static_cast<int>((amax_bits + 0x1FFFFF) >> 23U) - 127;
  const int least = top - (is_e5m2 ? 15 : 8), step = is_e5m2 ? 8 : 2;
  // A GEMM multiplies two scales, which must not underflow.
  constexpr int kLowest = -56;
  return least <= kLowest ? kLowest : kLowest + (least - kLowest + step - 1) / step * step;
}

}  // namespace mezzo
