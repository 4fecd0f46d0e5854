#pragma once

#include <memory>

#include "mezzo/cpu/block_math.h"
#include "mezzo/lowering/loop.h"

namespace mezzo::cpu {

/// Evaluates a formula over a loop, a block at a time. Each thread needs its own.
template <class T>
class Evaluator {
 public:
  Evaluator(const Formula& formula, const Loop& loop);

  /// Evaluates up to kBlock elements, from `position` on in the loop's order.
  void evaluate(int64_t position, int64_t count);
  const T* result(size_t index) const { return values(formula_.program->results()[index]); }

 private:
  struct alignas(64) Vector {
    std::array<T, kBlockMultiple> lanes;
  };

  T* values(size_t instruction) const {
    return reinterpret_cast<T*>(registers_.get()) + instruction * block_size_;
  }
  void execute(size_t instruction, int64_t position, int64_t count);
  void load_operand(size_t slot, T* values, int64_t position, int64_t count) const;

  const Formula& formula_;
  const Loop& loop_;
  int64_t block_size_;
  std::unique_ptr<Vector[]> registers_;
  /// The instructions that differ from element to element. The others are run once.
  std::vector<size_t> varying_;
};

}  // namespace mezzo::cpu
