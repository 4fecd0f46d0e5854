#include "mezzo/core/nominal_layout.h"

#include <mutex>

#include "mezzo/core/copy.h"
#include "mezzo/core/recorder.h"

namespace mezzo {

/// A tensor that was given a nominal layout, and its aliases.
struct AliasGroup {
  /// The layouts of that first tensor, which covers all the others.
  Layout stored, nominal;
  std::mutex mutex;
  std::vector<TensorImpl*> members;
  /// If they are the gradient of a parameter.
  std::weak_ptr<TensorImpl> parameter;
};

namespace {

bool have_same_order(const Shape& shape, const Shape& a, const Shape& b) {
  for (int d = 0; d < shape.size(); ++d) {
    if (shape[d] > 1 && a[d] != b[d]) return shape.numel() == 0;
  }
  return true;
}

/// Whether a captured step may still use the memory that the group is about to leave.
bool may_be_recorded(const AliasGroup& group) {
  const std::vector<TensorImpl*>& members = group.members;
  if (std::ranges::any_of(members, &TensorImpl::is_parameter)) return true;
  // What else holds the memory of a result is its own tape, or the step that is running.
  return Recorder::current() == nullptr && members[0]->storage.use_count() > std::ssize(members) &&
         std::ranges::all_of(members, [](const TensorImpl* x) { return x->history == nullptr; });
}

}  // namespace

/// Keeps its tensor listed in the group for as long as it lives.
struct NominalLayout {
  NominalLayout(TensorImpl& tensor, std::shared_ptr<AliasGroup> aliases, const Layout& layout)
      : tensor(&tensor), group(std::move(aliases)), layout(layout) {
    const std::scoped_lock lock(group->mutex);
    group->members.push_back(&tensor);
  }
  NominalLayout(const NominalLayout&) = delete;
  NominalLayout& operator=(const NominalLayout&) = delete;
  ~NominalLayout() {
    const std::scoped_lock lock(group->mutex);
    const auto own = std::ranges::find(group->members, tensor);
    if (own != group->members.end()) group->members.erase(own);
  }

  TensorImpl* tensor;
  std::shared_ptr<AliasGroup> group;
  Layout layout;
};

TensorImpl::TensorImpl(const TensorImpl& other)
    : storage(other.storage),
      dtype(other.dtype),
      layout(other.layout),
      is_parameter(other.is_parameter),
      grad(other.grad),
      history(other.history),
      half_copy(other.half_copy) {
  if (other.nominal)
    nominal = std::make_shared<NominalLayout>(*this, other.nominal->group, other.nominal->layout);
}

const Layout& nominal_layout(const Tensor& x) {
  return has_nominal_layout(x) ? x.impl().nominal->layout : x.layout();
}

const Tensor& set_nominal_strides(const Tensor& x, const Shape& strides) {
  TensorImpl& self = x.impl();
  if (have_same_order(x.shape(), x.strides(), strides)) {
    self.layout.strides = strides;
    self.nominal = nullptr;
    return x;
  }
  const auto group = std::make_shared<AliasGroup>();
  group->stored = self.layout;
  group->nominal = {x.shape(), strides};
  self.nominal = std::make_shared<NominalLayout>(self, group, group->nominal);
  return x;
}

const Tensor& inherit_nominal_strides(const Tensor& x, const Tensor& model) {
  if (!has_nominal_layout(model)) return x;
  const Layout& order = nominal_layout(model);
  return set_nominal_strides(x, order.is_contiguous() ? contiguous_strides(x.shape())
                                                      : strides_like(x.shape(), order.strides));
}

void set_nominal_view(const Tensor& view, const Tensor& source, const Layout& nominal) {
  const std::shared_ptr<NominalLayout>& known = source.impl().nominal;
  view.impl().nominal =
      known ? std::make_shared<NominalLayout>(view.impl(), known->group, nominal) : nullptr;
}

void materialize_layout(const Tensor& x) {
  if (!has_nominal_layout(x)) return;
  const std::shared_ptr<AliasGroup> group = x.impl().nominal->group;
  const Tensor moved =
      empty_strided(group->nominal.shape, group->nominal.strides, x.dtype(), x.device());
  copy(moved, x.alias(group->stored));

  // Released after the lock, as their destructors take it.
  std::vector<std::shared_ptr<void>> dropped;
  {
    const std::scoped_lock lock(group->mutex);
    if (may_be_recorded(*group)) invalidate_recordings();
    for (TensorImpl* member : std::exchange(group->members, {})) {
      member->storage = moved.storage();
      member->layout = member->nominal->layout;
      dropped.push_back(std::move(member->nominal));
      dropped.push_back(std::move(member->half_copy));
    }
  }
  if (const Tensor parameter(group->parameter.lock()); parameter.defined())
    materialize_layout(parameter);
}

void tie_layouts(const Tensor& gradient, const Tensor& parameter) {
  if (has_nominal_layout(gradient)) gradient.impl().nominal->group->parameter = parameter.handle();
}

}  // namespace mezzo
