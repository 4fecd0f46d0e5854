#pragma once

// Shared by the CPU backend and the CUDA kernels, so it includes nothing.
#ifdef __CUDACC_RTC__
#define MEZZO_ANY_DEVICE __device__
#else
#define MEZZO_ANY_DEVICE
#endif

namespace mezzo {

/// An 8-bit float with `kFraction` stored bits of fraction: 3 for E4M3, and 2 for E5M2.
template <unsigned kFraction>
struct Float8 {
  static constexpr unsigned kBias = (1U << (6 - kFraction)) - 1, kNan = 0x7F;
  /// The first code beyond the finite ones. It is infinity, or NaN for E4M3, which has none.
  static constexpr unsigned kOverflow = kFraction == 3 ? kNan : 0x7C;
  /// How a normal code relates to the bits of the same number in float32.
  static constexpr unsigned kShift = 23 - kFraction, kRebias = (127 - kBias) << kFraction;
  static constexpr float kSubnormalsInOne = 1U << (kBias - 1 + kFraction);

  unsigned char bits;

  /// Ties go to the even neighbour. As in PyTorch, nothing saturates.
  MEZZO_ANY_DEVICE static Float8 nearest(float x) {
    const auto word = same_bits<unsigned>(x);
    const unsigned magnitude = word & 0x7FFFFFFFU;
    unsigned code = (magnitude + (1U << (kShift - 1)) - 1 + ((magnitude >> kShift) & 1U)) >> kShift;
    code = code < kRebias + kOverflow ? code - kRebias : kOverflow;
    if (magnitude < (128 - kBias) << 23U) {
      // Adding 2^23 rounds to a whole number, and leaves it in the lowest bits.
      code = same_bits<unsigned>(same_bits<float>(magnitude) * kSubnormalsInOne + 0x1p23F) & 0xFFU;
    }
    if (magnitude > 0x7F800000U) code = kNan;
    return {static_cast<unsigned char>(code | ((word >> 24U) & 0x80U))};
  }

  MEZZO_ANY_DEVICE float value() const {
    const unsigned code = bits & 0x7FU;
    unsigned magnitude = (code + kRebias) << kShift;
    if (code < 1U << kFraction)
      magnitude = same_bits<unsigned>(static_cast<float>(code) * (1 / kSubnormalsInOne));
    if (code >= kOverflow)  // NOLINTNEXTLINE(misc-redundant-expression): E4M3 has no infinity.
      magnitude = code == kOverflow && code != kNan ? 0x7F800000U : 0x7FC00000U;
    return same_bits<float>(magnitude | ((bits & 0x80U) << 24U));
  }

 private:
  template <class To, class From>
  MEZZO_ANY_DEVICE static To same_bits(From x) {
#ifdef __CUDACC_RTC__
    To result;
    memcpy(&result, &x, sizeof(To));
    return result;
#else
    return __builtin_bit_cast(To, x);
#endif
  }
};

template <class T>
inline constexpr bool kIsFloat8 = false;
template <unsigned kFraction>
inline constexpr bool kIsFloat8<Float8<kFraction>> = true;

}  // namespace mezzo
