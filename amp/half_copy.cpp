#include "mezzo/amp/half_copy.h"

#include <set>

#include "mezzo/core/channels_last.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/primitives/basic.h"
#include "mezzo/core/recorder.h"
#include "mezzo/core/views.h"
#include "mezzo/lowering/substitution.h"

namespace mezzo {

struct HalfCopy {
  /// The parameter's memory, and its copy in the leading corner of `padded`.
  Tensor master, padded;
  /// If `padded` is one of several that lie end to end: all of them.
  Tensor stack;
  uint64_t master_version = master.storage()->version();
  uint64_t checked_version = master.storage()->checked_version();

  Tensor values() const { return views::corner(padded, master.shape()); }
  bool is_fresh() const {
    return master_version == master.storage()->version() && !master.storage()->is_reachable();
  }
  void mark_fresh() {
    master_version = master.storage()->version();
    checked_version = master.storage()->checked_version();
  }
  void refresh() {
    if (is_fresh()) return;
    // A backward pass that has saved the copy objects to just the writes that it would in float32.
    const bool is_checked = checked_version != master.storage()->checked_version();
    copy(is_checked ? values() : values().unchecked(), master);
    mark_fresh();
  }
};

namespace amp {
namespace {

/// A recording that found the copy fresh holds no cast, so its replays must find it fresh too.
class CopyWatch : public HostState {
 public:
  explicit CopyWatch(std::shared_ptr<HalfCopy> copy)
      : copy_(std::move(copy)), fresh_at_start_(copy_->is_fresh()) {}

  void finish() override { fresh_at_end_ = copy_->is_fresh(); }
  void before_replay() override {
    if (fresh_at_start_) copy_->refresh();
  }
  void after_replay() override {
    if (fresh_at_end_) copy_->mark_fresh();
  }

 private:
  std::shared_ptr<HalfCopy> copy_;
  bool fresh_at_start_, fresh_at_end_ = false;
};

void watch(const std::shared_ptr<HalfCopy>& copy) {
  if (Recorder* recorder = Recorder::current()) recorder->watch<CopyWatch>(copy.get(), copy);
}

bool covers(const Tensor& padded, const Shape& shape) {
  return std::equal(shape.begin(), shape.end(), padded.shape().begin(), std::less_equal());
}

/// Shared memory may change unseen, so it is cast anew at each use. Refreshing one copy instead
/// would overwrite what an earlier use has saved for its gradient.
bool keeps_copy(const Tensor& x, DType dtype) {
  return x.impl().is_parameter && x.dtype() == kFloat32 && is_half(dtype) &&
         !x.storage()->is_reachable();
}

/// Undefined unless `x` has a copy in `dtype` that is part of one.
Tensor stack_of(const Tensor& x, DType dtype) {
  const std::shared_ptr<HalfCopy>& copy = x.impl().half_copy;
  return copy && copy->padded.dtype() == dtype ? copy->stack : Tensor();
}

Tensor place_in(const Tensor& stack, const Tensors& parts, size_t i) {
  return views::slice(stack, 0, static_cast<int64_t>(i) * parts[0].size(0), parts[0].size(0));
}

bool is_stack_of(const Tensor& stack, const Tensors& parts) {
  if (!stack.defined() || stack.size(0) != std::ssize(parts) * parts[0].size(0)) return false;
  for (size_t i = 0; i < parts.size(); ++i) {
    const std::shared_ptr<HalfCopy>& copy = parts[i].impl().half_copy;
    if (!copy || !keeps_copy(parts[i], stack.dtype()) ||
        !same_elements(copy->padded, place_in(stack, parts, i)))
      return false;
  }
  return true;
}

/// A copy joins one stack at most, or two uses would take it from each other in every step.
bool can_form_stack(const Tensors& parts, DType dtype) {
  std::set<const TensorImpl*> seen;
  return std::ranges::all_of(parts, [&](const Tensor& x) {
    return keeps_copy(x, dtype) && !stack_of(x, dtype).defined() && seen.insert(&x.impl()).second;
  });
}

}  // namespace

Tensor operand_for(const Tensor& x, const Shape& shape, DType dtype) {
  if (!keeps_copy(x, dtype)) return zero_padded(x, shape, dtype);
  std::shared_ptr<HalfCopy>& copy = x.impl().half_copy;
  if (copy && copy->padded.dtype() == dtype && covers(copy->padded, shape)) {
    watch(copy);
    copy->refresh();
  } else {
    copy = std::make_shared<HalfCopy>(HalfCopy{x.detach(), zero_padded(x, shape, dtype)});
  }
  return views::corner(copy->padded, shape);
}

Tensor channels_last_operand_for(const Tensor& x, DType dtype) {
  if (!keeps_copy(x, dtype)) return channels_last::packed(x, dtype);
  if (std::shared_ptr<HalfCopy>& copy = x.impl().half_copy;
      !copy || copy->padded.dtype() != dtype) {
    copy = std::make_shared<HalfCopy>(HalfCopy{x.detach(), channels_last::packed(x, dtype)});
    return copy->values();
  }
  return channels_last::packed(operand_for(x, dtype), dtype);
}

Tensor stacked_operand_for(const Tensors& parts, DType dtype, bool keep) {
  if (Tensor stack = stack_of(parts[0], dtype); keep && is_stack_of(stack, parts)) {
    for (const Tensor& part : parts) operand_for(part, dtype);
    return stack;
  }
  const Shape& shape = parts[0].shape();
  Tensor stack = empty(shape.with(0, std::ssize(parts) * shape[0]), dtype, parts[0].device());
  const bool is_kept = keep && can_form_stack(parts, dtype);
  prim::MapEach copies;
  for (size_t i = 0; i < parts.size(); ++i) {
    const Tensor source = is_kept ? parts[i] : operand_for(parts[i], dtype);
    copies.maps.push_back({value_of(source), {place_in(stack, parts, i)}});
  }
  dispatch(std::move(copies));
  for (size_t i = 0; is_kept && i < parts.size(); ++i) {
    parts[i].impl().half_copy =
        std::make_shared<HalfCopy>(HalfCopy{parts[i].detach(), place_in(stack, parts, i), stack});
  }
  return stack;
}

Tensor fresh_half_copy(const Tensor& parameter) {
  const std::shared_ptr<HalfCopy>& copy = parameter.impl().half_copy;
  if (!copy || !copy->is_fresh()) return {};
  watch(copy);
  return copy->values();
}

void mark_half_copy_fresh(const Tensor& parameter) { parameter.impl().half_copy->mark_fresh(); }

}  // namespace amp
}  // namespace mezzo
