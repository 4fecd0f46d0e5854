#pragma once

#include <functional>

#include "mezzo/core/formula.h"

namespace mezzo {

/// For a scope, takes this thread's random draws from `draws`, which it extends when they run out.
/// So code that runs twice under one list sees the same noise, and advances the generators once.
class RepeatedDraws {
 public:
  explicit RepeatedDraws(Operands& draws);
  RepeatedDraws(const RepeatedDraws&) = delete;
  RepeatedDraws& operator=(const RepeatedDraws&) = delete;
  ~RepeatedDraws();

  static bool is_open();
  /// This thread's next draw, which comes from `fresh` unless it is a repeat.
  static Operand next(const std::function<Operand()>& fresh);
  /// Whether other work may use this draw too, and count on the same noise in the same places.
  static bool may_be_repeated(const Operand& draw) { return draw.tensor.dim() == 2; }

 private:
  static Operand next_in(RepeatedDraws* scope, const std::function<Operand()>& fresh);

  Operands& draws_;
  size_t used_ = 0;
  RepeatedDraws* outer_;
};

}  // namespace mezzo
