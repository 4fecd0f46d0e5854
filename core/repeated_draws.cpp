#include "mezzo/core/repeated_draws.h"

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
  if (scope->used_ == scope->draws_.size()) scope->draws_.push_back(next_in(scope->outer_, fresh));
  return scope->draws_[scope->used_++];
}

}  // namespace mezzo
