#include "mezzo/core/repeated_draws.h"

#include "mezzo/core/views.h"

namespace mezzo {
namespace {

thread_local RepeatedDraws* innermost_draws = nullptr;

}  // namespace

RepeatedDraws::RepeatedDraws(Operands& draws)
    : draws_(draws), outer_(std::exchange(innermost_draws, this)) {}

RepeatedDraws::~RepeatedDraws() { innermost_draws = outer_; }

bool RepeatedDraws::is_open() { return innermost_draws != nullptr; }

Operand RepeatedDraws::next(const std::function<Operand()>& fresh) {
  return next_in(innermost_draws, fresh);
}

Operand RepeatedDraws::next_in(RepeatedDraws* scope, const std::function<Operand()>& fresh) {
  if (scope == nullptr) return fresh();
  if (scope->used_ == scope->draws_.size()) {
    // The key as a column is the same words to a kernel, and a mark that every recording keeps.
    Operand& draw = scope->draws_.emplace_back(next_in(scope->outer_, fresh));
    if (!may_be_repeated(draw)) draw.tensor = views::unsqueeze(draw.tensor, 1);
  }
  return scope->draws_[scope->used_++];
}

}  // namespace mezzo
