#pragma once

#include "mezzo/capture/record/buffer.h"

namespace mezzo::capturing {

/// Which of a recording's numbers are inputs of its graph. The others are built into its kernels,
/// where passes can see them.
class VaryingNumbers {
 public:
  /// All are constant, with these bits.
  explicit VaryingNumbers(std::vector<int64_t> numbers);

  bool admits(const std::vector<int64_t>& numbers) const;
  /// Makes inputs of the numbers that differ from those seen so far. Numbers that have always been
  /// equal share one, so that a loop's steps still look alike.
  void widen(const std::vector<int64_t>& numbers);
  size_t count() const { return first_of_input_.size(); }

  /// Makes `primitives` read their varying numbers from `inputs`, an int64 vector of `count`.
  void substitute(std::vector<Primitive>& primitives, const Tensor& inputs) const;
  /// Adds the maps that store `numbers` there, where they differ from those that it `holds`.
  void upload(const std::vector<int64_t>& numbers, const Tensor& inputs,
              std::vector<int64_t>& holds, prim::MapEach& maps) const;

 private:
  static constexpr int kConstant = -1;

  std::vector<int64_t> constants_;
  std::vector<int> input_of_;
  std::vector<size_t> first_of_input_;
  int widenings_ = 0;
};

}  // namespace mezzo::capturing
