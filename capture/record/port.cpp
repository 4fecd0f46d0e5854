#include "mezzo/capture/record/port.h"

#include "mezzo/capture/graph/step_graph.h"

namespace mezzo::capturing {
namespace {

// A move makes the backend record its graph again, which takes milliseconds. So a storage may move
// twice in a row, as it does while the parts of a step settle, but not all the time.
constexpr int kUnrestOfAMove = 32, kMostUnrest = 2 * kUnrestOfAMove;
// Copying this much takes no longer than launching the copy.
constexpr int64_t kCheapBytes = 1 << 20;

Tensor borrowed(std::byte* data, const Storage& model, DType dtype, const Layout& layout) {
  return {std::make_shared<Storage>(model.device(), model.bytes(), data, nullptr), dtype, layout};
}

/// Integers, so that every bit arrives.
DType integer_of_size(int64_t bytes) {
  return bytes % 8 == 0 ? kInt64 : bytes % 4 == 0 ? kInt32 : kUInt8;
}

}  // namespace

Port::Port(const Buffer& buffer, Recording::Usage usage, int64_t origin)
    : stand_in_(buffer.stand_in),
      usage_(std::move(usage)),
      origin_(origin),
      is_made_(buffer.made_by_step) {
  if (is_made_) usage_.end = stand_in_->bytes();
  stand_in_->bind(nullptr, nullptr);
}

void Port::expect_to_move() {
  if (usage_.end > 0 && usage_.end - usage_.begin <= kCheapBytes) start_copying();
}

void Port::start_copying() {
  own_begin_ = usage_.begin - usage_.begin % BlockPool::kAlignment;
  own_ = std::make_shared<Storage>(stand_in_->device(), usage_.end - own_begin_);
  calm_calls_ = 0;
}

bool Port::has_settled(const Arguments::Memory& memory) {
  const bool is_calm =
      is_made_ ? std::exchange(last_storage_, memory.storage).expired()
               : std::exchange(last_address_, memory.storage->data()) == memory.storage->data() &&
                     memory.origin == origin_;
  calm_calls_ = is_calm ? calm_calls_ + 1 : 0;
  return calm_calls_ >= patience_;
}

bool Port::try_in_place(const Arguments::Memory& memory, OutputPool& pool, Traffic& traffic) {
  // Passes have relied on the alignment of the recorded offsets.
  if (memory.origin != origin_) return false;
  Storage& storage = *memory.storage;
  std::byte* const address = stand_in_->data();
  const bool is_there = is_made_ ? pool.lend_at(storage, address) : storage.data() == address;
  unrest_ = is_there || address == nullptr ? std::max(unrest_ - 1, 0) : unrest_ + kUnrestOfAMove;
  if (unrest_ > kMostUnrest) return false;
  if (is_made_ && !is_there) traffic.homeless.push_back(&storage);
  return true;
}

void Port::connect(const Arguments::Memory& memory, OutputPool& pool, Traffic& traffic) {
  if (usage_.end == 0) return;
  if (own_ && has_settled(memory)) {
    own_ = nullptr;
    stand_in_->bind(nullptr, nullptr);
    unrest_ = 0;
    patience_ *= 4;
  }
  if (!own_ && try_in_place(memory, pool, traffic)) return;
  if (!own_) start_copying();
  memory.storage->allocate();
  add_copies(memory, traffic);
}

void Port::bind(const Storage& storage) const {
  if (usage_.end > 0) stand_in_->bind(own_ ? own_->data() - own_begin_ : storage.data(), nullptr);
}

void Port::add_copies(const Arguments::Memory& memory, Traffic& traffic) const {
  std::byte* const theirs = memory.storage->data() + (memory.origin - origin_);
  std::byte* const ours = own_->data() - own_begin_;
  const auto add = [&](DType dtype, const Layout& layout) {
    const Tensor outer = borrowed(theirs, *stand_in_, dtype, layout);
    const Tensor inner = borrowed(ours, *stand_in_, dtype, layout);
    if (!is_made_) traffic.before.maps.push_back({value_of(outer), {inner}});
    if (usage_.is_written) traffic.after.maps.push_back({value_of(inner), {outer}});
  };

  // A few columns of a data set span nearly all of it.
  int64_t in_views = 0;
  for (const Tensor& view : usage_.views) in_views += bytes_touched(view);
  const int64_t bytes = usage_.end - usage_.begin;
  if (is_made_ || usage_.has_more_views || 2 * in_views > bytes) {
    const auto address = static_cast<int64_t>(reinterpret_cast<uintptr_t>(theirs));
    const DType dtype = integer_of_size(address | usage_.begin | bytes);
    add(dtype, {{bytes / size_of(dtype)}, {1}, usage_.begin / size_of(dtype)});
    return;
  }
  for (const Tensor& view : usage_.views) {
    Layout layout = view.layout();
    for (int d = 0; d < view.dim(); ++d) {
      if (layout.strides[d] == 0) layout.shape[d] = std::min<int64_t>(layout.shape[d], 1);
    }
    add(view.dtype(), layout);
  }
}

}  // namespace mezzo::capturing
