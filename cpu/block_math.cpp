#include "mezzo/cpu/block_math.h"

#include <cmath>
#include <numbers>

#include <Eigen/Core>
#include <unsupported/Eigen/SpecialFunctions>

#include "mezzo/core/error.h"
#include "mezzo/cpu/elements.h"

namespace mezzo::cpu {
namespace {

template <class T>
struct Block {
  T* out;
  const T *a, *b, *c;
  int64_t count;

  /// For what the compiler vectorises by itself, and for what Eigen has no exact vector form of.
  template <class Function>
  void each(const Function& function) const {
    T* __restrict result = out;
    const T* __restrict x = a;
    const T* __restrict y = b;
    for (int64_t i = 0; i < count; ++i) {
      if constexpr (std::is_invocable_v<Function, T>) {
        result[i] = static_cast<T>(function(x[i]));
      } else {
        result[i] = static_cast<T>(function(x[i], y[i]));
      }
    }
  }

  void select() const {
    T* __restrict result = out;
    for (int64_t i = 0; i < count; ++i) {
      const T if_true = b[i], if_false = c[i];
      result[i] = a[i] != 0 ? if_true : if_false;
    }
  }
};

int64_t wrapped(uint64_t x) { return static_cast<int64_t>(x); }

int64_t integer_power(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  uint64_t result = 1, factor = base;
  for (uint64_t bits = exponent; bits != 0; bits >>= 1U, factor *= factor) {
    if ((bits & 1U) != 0) result *= factor;
  }
  return wrapped(result);
}

/// Overflow wraps, and division never traps.
void apply_arithmetic(Opcode opcode, const Block<int64_t>& block) {
  using T = int64_t;
  using U = uint64_t;
  switch (opcode) {
    case Opcode::kNeg:
      return block.each([](U x) { return -x; });
    case Opcode::kAbs:
      return block.each([](T x) { return x < 0 ? wrapped(-U(x)) : x; });
    case Opcode::kFloor:
    case Opcode::kCeil:
    case Opcode::kRound:
    case Opcode::kTrunc:
      return block.each([](T x) { return x; });
    case Opcode::kAdd:
      return block.each([](U x, U y) { return x + y; });
    case Opcode::kSub:
      return block.each([](U x, U y) { return x - y; });
    case Opcode::kMul:
      return block.each([](U x, U y) { return x * y; });
    case Opcode::kDiv:
      return block.each([](T x, T y) { return y == 0 || y == -1 ? wrapped(U(x) * y) : x / y; });
    case Opcode::kFmod:
      return block.each([](T x, T y) { return y == 0 || y == -1 ? 0 : x % y; });
    case Opcode::kPow:
      return block.each(integer_power);
    case Opcode::kBitAnd:
      return block.each([](U x, U y) { return x & y; });
    case Opcode::kBitOr:
      return block.each([](U x, U y) { return x | y; });
    case Opcode::kBitXor:
      return block.each([](U x, U y) { return x ^ y; });
    default:
      fail(name_of(opcode), " is not defined for integers");
  }
}

template <class T>
void round_through(DType dtype, const Block<T>& block) {
  alignas(uint16_t) std::array<std::byte, 2 * kBlock> stored;
  store(block.a, stored.data(), dtype, 1, block.count);
  load(block.out, stored.data(), dtype, 1, block.count);
}

template <std::floating_point T>
void apply_arithmetic(Opcode opcode, const Block<T>& block) {
  using Array = Eigen::Array<T, Eigen::Dynamic, 1>;
  using Limits = std::numeric_limits<T>;
  Eigen::Map<Array, Eigen::Aligned64> out(block.out, block.count);
  const Eigen::Map<const Array, Eigen::Aligned64> a(block.a, block.count);
  // Eigen's vector forms clamp their range. These put right the few elements outside it.
  const auto mend = [&](auto outside, auto exact) {
    int any = 0;
    for (int64_t i = 0; i < block.count; ++i) any |= outside(block.a[i]);
    for (int64_t i = 0; any != 0 && i < block.count; ++i) {
      if (outside(block.a[i])) block.out[i] = exact(block.a[i]);
    }
  };
  switch (opcode) {
    case Opcode::kNeg:
      return block.each([](T x) { return -x; });
    case Opcode::kAbs:
      return block.each([](T x) { return std::abs(x); });
    case Opcode::kExp:
      out = a.exp();
      return mend([](T x) { return !(std::abs(x) < 87); }, [](T x) { return std::exp(x); });
    case Opcode::kExpm1:
      return block.each([](T x) { return std::expm1(x); });
    case Opcode::kLog:
      out = a.log();
      return mend([](T x) { return x < Limits::min(); }, [](T x) { return std::log(x); });
    case Opcode::kLog1p:
      return block.each([](T x) { return std::log1p(x); });
    case Opcode::kLog2:
      return block.each([](T x) { return std::log2(x); });
    case Opcode::kLog10:
      return block.each([](T x) { return std::log10(x); });
    case Opcode::kSqrt:
      return block.each([](T x) { return std::sqrt(x); });
    case Opcode::kSin:
      return void(out = a.sin());
    case Opcode::kCos:
      return void(out = a.cos());
    case Opcode::kTan:
      return void(out = a.tan());
    case Opcode::kAsin:
      return void(out = a.asin());
    case Opcode::kAcos:
      return void(out = a.acos());
    case Opcode::kAtan:
      return void(out = a.atan());
    case Opcode::kSinh:
      return void(out = a.sinh());
    case Opcode::kCosh:
      return void(out = a.cosh());
    case Opcode::kTanh:
      out = a.tanh();
      return mend([](T x) { return !(std::abs(x) < 7.9F); }, [](T x) { return std::tanh(x); });
    case Opcode::kErf:
      out = a.erf();
      return mend([](T x) { return !(std::abs(x) < 3.5F); }, [](T x) { return std::erf(x); });
    case Opcode::kNormalCdf: {
      constexpr T kRootHalf = std::numbers::sqrt2_v<T> / 2;
      out = T(0.5) + T(0.5) * (a * kRootHalf).erf();
      return mend([](T x) { return !(std::abs(x) < 4.9F); },
                  [](T x) { return std::erfc(-x * kRootHalf) / 2; });
    }
    case Opcode::kFloor:
      return void(out = a.floor());
    case Opcode::kCeil:
      return void(out = a.ceil());
    case Opcode::kRound:
      return void(out = a.rint());
    case Opcode::kTrunc:
      return block.each([](T x) { return std::trunc(x); });
    case Opcode::kAsFloat16:
      return round_through(kFloat16, block);
    case Opcode::kAsBFloat16:
      return round_through(kBFloat16, block);
    case Opcode::kAdd:
      return block.each([](T x, T y) { return x + y; });
    case Opcode::kSub:
      return block.each([](T x, T y) { return x - y; });
    case Opcode::kMul:
      return block.each([](T x, T y) { return x * y; });
    case Opcode::kDiv:
      return block.each([](T x, T y) { return x / y; });
    case Opcode::kFmod:
      return block.each([](T x, T y) { return std::fmod(x, y); });
    case Opcode::kPow:
      return block.each([](T x, T y) { return std::pow(x, y); });
    case Opcode::kAtan2:
      return block.each([](T x, T y) { return std::atan2(x, y); });
    case Opcode::kBoxMuller:
      return void(
          out = (T(-2) * (T(1) - a).log()).sqrt() *
                (2 * std::numbers::pi_v<T> * Eigen::Map<const Array>(block.b, block.count)).cos());
    default:
      fail(name_of(opcode), " is not defined for floating-point numbers");
  }
}

}  // namespace

template <class T>
void apply(Opcode opcode, T* out, const T* a, const T* b, const T* c, int64_t count) {
  const Block<T> block{out, a, b, c, round_up(count, kBlockMultiple)};
  const auto truth = [](bool condition) { return condition ? T{1} : T{0}; };
  switch (opcode) {
    case Opcode::kMinimum:
      return block.each([](T x, T y) { return x < y || std::isnan(x) ? x : y; });
    case Opcode::kMaximum:
      return block.each([](T x, T y) { return x > y || std::isnan(x) ? x : y; });
    case Opcode::kLess:
      return block.each([&](T x, T y) { return truth(x < y); });
    case Opcode::kLessEqual:
      return block.each([&](T x, T y) { return truth(x <= y); });
    case Opcode::kEqual:
      return block.each([&](T x, T y) { return truth(x == y); });
    case Opcode::kNotEqual:
      return block.each([&](T x, T y) { return truth(x != y); });
    case Opcode::kWhere:
      return block.select();
    default:
      return apply_arithmetic(opcode, block);
  }
}

template <class T>
T sum(const T* values, int64_t count) {
  using Total = Wrapping<T>;
  // Lanes start at the first value, not at an aligned address, so the order of additions is fixed.
  std::array<Total, kBlockMultiple> lanes{};
  int64_t i = 0;
  for (; i + kBlockMultiple <= count; i += kBlockMultiple) {
    for (int64_t lane = 0; lane < kBlockMultiple; ++lane) lanes[lane] += values[i + lane];
  }
  Total total = i > 0 ? Eigen::Map<Eigen::Array<Total, kBlockMultiple, 1>>(lanes.data()).sum() : 0;
  for (; i < count; ++i) total += values[i];
  return static_cast<T>(total);
}

template float sum(const float*, int64_t);
template double sum(const double*, int64_t);
template int64_t sum(const int64_t*, int64_t);
template void apply(Opcode, float*, const float*, const float*, const float*, int64_t);
template void apply(Opcode, double*, const double*, const double*, const double*, int64_t);
template void apply(Opcode, int64_t*, const int64_t*, const int64_t*, const int64_t*, int64_t);

}  // namespace mezzo::cpu
