#include "mezzo/amp/half_copy.h"

#include "mezzo/core/copy.h"
#include "mezzo/core/recorder.h"
#include "mezzo/core/views.h"

namespace mezzo {

struct HalfCopy {
  /// The parameter's memory, and its copy in the leading corner of `padded`.
  Tensor master, padded;
  uint64_t master_version = 0;

  Tensor values() const { return views::corner(padded, master.shape()); }
  bool is_fresh() const {
    return master_version == master.storage()->version() && !master.storage()->is_exposed();
  }
  void mark_fresh() { master_version = master.storage()->version(); }
  void refresh() {
    if (is_fresh()) return;
    copy(values(), master);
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

}  // namespace

Tensor operand_for(const Tensor& x, const Shape& shape, DType dtype) {
  if (!x.impl().is_parameter || x.dtype() != kFloat32 || !is_half(dtype)) {
    return zero_padded(x, shape, dtype);
  }
  std::shared_ptr<HalfCopy>& copy = x.impl().half_copy;
  if (copy && copy->padded.dtype() == dtype && covers(copy->padded, shape)) {
    watch(copy);
    copy->refresh();
  } else {
    copy = std::make_shared<HalfCopy>(
        HalfCopy{x.detach(), zero_padded(x, shape, dtype), x.storage()->version()});
  }
  return views::corner(copy->padded, shape);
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
