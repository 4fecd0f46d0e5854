#pragma once

#include "mezzo/core/primitives/region.h"

namespace mezzo::prim {

/// Work on only the first rows of its matrices, where the device knows how many: a GEMM of 16-bit
/// matrices, or a loss with an epilogue. Its outputs may hold anything in their other rows.
struct FirstRows {
  static constexpr const char* kName = "first_rows";
  static constexpr int64_t kRowMultiple = 128;
  std::variant<Matmul, Region> work;
  /// One int64: a positive multiple of kRowMultiple, or all the rows.
  Tensor count;
  /// For a GEMM into float32: the rows are those of `b`, over which it sums.
  bool sums_over_rows = false;

  void visit(Fields& fields) {
    fields.settings(work.index(), sums_over_rows);
    std::visit([&](auto& part) { part.visit(fields); }, work);
    fields.read(count);
  }
};

/// The service of a backend that runs it.
struct FirstRowsSupport {
  virtual ~FirstRowsSupport() = default;
  /// Its tensors have no memory yet.
  virtual bool takes(const FirstRows& bounded) = 0;
};

using FirstRowsFamily = Family<FirstRows>;

}  // namespace mezzo::prim
