#include "mezzo/core/dispatch.h"

#include "mezzo/core/backend.h"
#include "mezzo/core/listener.h"
#include "mezzo/core/primitives.h"
#include "mezzo/core/recorder.h"

namespace mezzo {
namespace {

void check_device(std::string_view op, std::optional<Device>& expected, Device found) {
  MEZZO_CHECK(!expected || *expected == found, op, ": tensors are on different devices, ",
              *expected, " and ", found);
  expected = found;
}

void admit_write(const Tensor& target) {
  MEZZO_CHECK(!target.storage()->is_sealed(), "cannot write in place to ", describe(target),
              ": `view` had to copy it, as the strides of its base allowed no view, so the write "
              "would not reach that base; use reshape, or call contiguous() before view");
  target.storage()->bump_version(target.impl().is_unchecked);
}

class Admission : public Fields {
 public:
  explicit Admission(Primitive& primitive) : name_(name_of(primitive)) {
    if (const auto* transfer = std::get_if<prim::Transfer>(&primitive)) {
      const Device target = transfer->target.device();
      device_ = target.is_cpu() ? transfer->source.device() : target;
      admit_write(transfer->target);
      note_hazards(*transfer->source.storage(), false);
      note_hazards(*transfer->target.storage(), true);
    } else {
      visit_fields(primitive, *this);
    }
  }

  const std::optional<Device>& device() const { return device_; }
  const Hazards& hazards() const { return hazards_; }

 private:
  void on_tensor(Tensor& tensor, Access access) final {
    check_device(name_, device_, tensor.device());
    access == Access::kRead ? tensor.storage()->check_not_stale() : admit_write(tensor);
    note_hazards(*tensor.storage(), access != Access::kRead);
  }

  void on_blame(const char*& /*text*/) final { hazards_.may_fail = true; }

  void note_hazards(const Storage& storage, bool is_write) {
    hazards_.queues |= storage.queues_before(is_write);
    hazards_.is_reachable |= storage.is_reachable();
    hazards_.lacks_memory |= storage.lacks_memory();
  }

  const char* name_;
  std::optional<Device> device_;
  Hazards hazards_;
};

class Allocation : public Fields {
  void on_tensor(Tensor& tensor, Access /*access*/) final { tensor.storage()->allocate(); }
};

template <class Kind, class... Others>
Primitive take(prim::Family<Kind, Others...> /*family*/, const std::type_info& kind,
               void* primitive) {
  if (kind == typeid(Kind)) return std::move(*static_cast<Kind*>(primitive));
  if constexpr (sizeof...(Others) > 0) return take(prim::Family<Others...>(), kind, primitive);
  fail("dispatch: ", kind.name(), " is in no family of primitives");
}

}  // namespace

void dispatch_kind(const std::type_info& kind, void* primitive) {
  dispatch(take(prim::AllFamilies(), kind, primitive));
}

void dispatch(Primitive primitive) {
  const Admission admission(primitive);
  const std::optional<Device>& device = admission.device();
  if (!device) return;
  const Hazards& hazards = admission.hazards();
  primitive.origin = origins_are_tracked() ? origin_for(primitive) : nullptr;
  Recorder* recorder = Recorder::current();
  if (recorder != nullptr && recorder->take(primitive, *device, hazards)) return;

  if (hazards.queues != 0 && !BackendScope::is_open()) run_queues(hazards.queues);
  const Recorder::Scope unrecorded(nullptr);
  const BackendScope in_backend;
  if (Allocation allocation; hazards.lacks_memory) visit_fields(primitive, allocation);
  const ActivityScope running(primitive.origin);
  if (Listener* listener = Listener::current(); listener != nullptr && primitive.origin)
    listener->describe(primitive, *device);
  backend(*device).run(primitive);
}

void check_same_device(std::string_view op, std::initializer_list<Tensor> tensors) {
  std::optional<Device> device;
  for (const Tensor& tensor : tensors) {
    if (tensor.defined()) check_device(op, device, tensor.device());
  }
}

}  // namespace mezzo
