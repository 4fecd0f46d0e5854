#pragma once

#include "mezzo/core/fields.h"

namespace mezzo::prim {

/// Fills `outer` with `inner`, and margins of its own entries. Backwards, each entry of `inner`
/// becomes the sum of those that it fills. No margin reaches further than the entries do.
struct Pad {
  static constexpr const char* kName = "pad";
  enum class Mode : uint8_t { kReflect, kReplicate, kCircular };

  Mode mode = Mode::kReflect;
  /// The leading margin of each dimension. A negative margin, at either end, cuts the result short.
  Shape before;
  /// Of one rank and dtype.
  Tensor inner, outer;
  bool backward = false;

  void visit(Fields& fields) {
    fields.settings(mode, before, backward);
    fields.read(backward ? outer : inner);
    fields.write(backward ? inner : outer);
  }
};

using PaddingFamily = Family<Pad>;

}  // namespace mezzo::prim
