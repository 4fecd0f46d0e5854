#include "mezzo/capture/record/recording.h"

#include "mezzo/core/several_devices.h"

namespace mezzo::capturing {

/// Moves a primitive's tensors onto stand-ins, and adds all its fields to the fingerprint.
class Recording::Fingerprinter : public Fields {
 public:
  explicit Fingerprinter(Recording& recording) : recording_(recording) {}

 private:
  void on_tensor(Tensor& tensor, Access /*access*/) override {
    const size_t index = recording_.buffer_of(tensor.storage());
    const Buffer& buffer = recording_.buffers_[index];
    const Layout& layout = tensor.layout();
    settings(index, tensor.dtype(), layout.shape, layout.strides, layout.offset);
    tensor = Tensor(buffer.stand_in, tensor.dtype(), layout);
  }
  void on_setting(int64_t bits) override { recording_.fingerprint_.push_back(bits); }

  Recording& recording_;
};

size_t Recording::buffer_of(const std::shared_ptr<Storage>& storage) {
  const auto [entry, is_new] = buffer_by_storage_id_.try_emplace(storage->id(), buffers_.size());
  if (is_new) {
    Buffer& buffer = buffers_.emplace_back();
    buffer.stand_in =
        std::make_shared<Storage>(storage->device(), storage->bytes(), nullptr, nullptr);
    buffer.original = storage;
    buffer.made_by_step = storage->id() >= first_storage_id_ && !storage->is_exposed();

    if (!buffer.made_by_step) fingerprint_.push_back(static_cast<int64_t>(storage->id()));
  }
  return entry->second;
}

void Recording::add(Primitive primitive, Device device) {
  const bool crosses =
      std::holds_alternative<prim::Transfer>(primitive) || device != device_.value_or(device);
  if (crosses && !std::exchange(spans_devices_, true)) {
    const auto permits = [](const auto& state) {
      return dynamic_cast<SeveralDevices*>(state.get()) != nullptr;
    };
    if (std::ranges::none_of(host_states(), permits))
      abandon("uses more than one device (move the batch before the call)");
  }
  device_ = device;
  Fingerprinter fingerprinter(*this);
  visit_fields(primitive, fingerprinter);
  primitives_.push_back(std::move(primitive));
}

void Recording::add_constant(const Tensor& tensor, std::span<const std::byte> contents) {
  buffers_[buffer_of(tensor.storage())].kept = tensor.storage();
  const std::string_view bytes(reinterpret_cast<const char*>(contents.data()), contents.size());
  fingerprint_.push_back(static_cast<int64_t>(std::hash<std::string_view>()(bytes)));
}

void Recording::abandon(const std::string& reason) {
  if (obstacle_) return;
  obstacle_ = reason;
  warn("capture: the step runs eagerly, because it " + reason);
}

void Recording::finish(const Tensors& results) {
  for (size_t i = 0; i < host_states().size(); ++i) host_states()[i]->finish();
  Tensors listed = results;
  Fingerprinter(*this).read(listed);
  for (Buffer& buffer : buffers_) {
    buffer.kept = buffer.original.lock();
    lost_state_ |= !buffer.kept && !buffer.made_by_step;
  }
}

}  // namespace mezzo::capturing
