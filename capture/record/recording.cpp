#include "mezzo/capture/record/recording.h"

#include <set>

#include "mezzo/capture/graph/step_graph.h"
#include "mezzo/core/determinism.h"
#include "mezzo/core/modes.h"

namespace mezzo::capturing {
namespace {

constexpr size_t kMostViews = 8;

/// An error may come long after the line that caused it, so its message has to name that line.
const char* with_line(const std::string& line, const char* text) {
  if (line.empty()) return text;
  static std::mutex mutex;
  static auto& texts = *new std::set<std::string>;
  const std::scoped_lock lock(mutex);
  return texts.insert(line + ": " + text).first->c_str();
}

std::vector<Shape> shapes_in(const Primitive& primitive) {
  std::vector<Shape> shapes;
  for_each_tensor(const_cast<Primitive&>(primitive),
                  [&](Tensor& x, Fields::Access /*access*/) { shapes.push_back(x.shape()); });
  return shapes;
}

std::string words_for(const Primitive& primitive) {
  constexpr int kMostListed = 4;
  std::string words = name_of(primitive);
  int count = 0;
  for_each_tensor(const_cast<Primitive&>(primitive), [&](Tensor& x, Fields::Access /*access*/) {
    if (++count > kMostListed) return;
    words += concat(count == 1 ? " of " : ", ", x.dtype(), x.shape());
    if (x.layout().offset != 0) words += concat(" from element ", x.layout().offset);
  });
  return words;
}

}  // namespace

/// Moves a primitive's tensors onto stand-ins, and adds all its fields to the fingerprint.
class Recording::Fingerprinter : public Fields {
 public:
  Fingerprinter(Recording& recording, const std::string& line)
      : recording_(recording), line_(line) {}

 private:
  void on_tensor(Tensor& tensor, Access access) override {
    const size_t index = recording_.buffer_of(tensor);
    Usage& usage = recording_.originals_[index].usage;
    if (access != Access::kRead && !std::exchange(usage.is_written, true))
      tensor.storage()->mark_queued(recording_.queue_, /*is_write=*/true);
    const auto known = std::ranges::find_if(usage.views, [&](const Tensor& view) {
      return view.dtype() == tensor.dtype() && view.layout() == tensor.layout();
    });
    on_setting(static_cast<int64_t>(index * (kMostViews + 1)) + (known - usage.views.begin()));
    tensor = known != usage.views.end() ? *known : new_view(index, tensor);
  }

  Tensor new_view(size_t index, const Tensor& tensor) {
    const Buffer& buffer = recording_.buffers_[index];
    Original& original = recording_.originals_[index];
    Usage& usage = original.usage;
    const Layout& layout = tensor.layout();
    settings(tensor.dtype(), layout.shape, layout.strides,
             layout.offset * size_of(tensor.dtype()) - original.origin);
    if (!buffer.made_by_step && tensor.numel() > 0) {
      const auto [begin, end] = byte_range(tensor);
      usage.begin = usage.end == 0 ? begin : std::min(usage.begin, begin);
      usage.end = std::max(usage.end, end);
    }
    Tensor view(buffer.stand_in, tensor.dtype(), layout);
    usage.has_more_views = usage.views.size() == kMostViews;
    if (!usage.has_more_views) usage.views.push_back(view);
    return view;
  }

  void on_number(Operand& number) override {
    settings(number.scalar.dtype());
    recording_.arguments_.numbers.push_back(number.scalar.bits());
  }
  void on_blame(const char*& text) override {
    settings(text);
    text = with_line(line_, text);
  }
  void on_setting(int64_t bits) override { recording_.fingerprint_.push_back(bits); }

  Recording& recording_;
  const std::string& line_;
};

size_t Recording::buffer_of(const Tensor& tensor) {
  const std::shared_ptr<Storage>& storage = tensor.storage();
  const auto [entry, is_new] = buffer_by_storage_id_.try_emplace(storage->id(), buffers_.size());
  if (!is_new) return entry->second;

  const bool is_made = storage->lacks_memory();
  buffers_.push_back(
      {std::make_shared<Storage>(device_, storage->bytes(), nullptr, nullptr), nullptr, is_made});
  originals_.push_back({storage, is_made ? nullptr : storage,
                        is_made ? 0 : tensor.layout().offset * size_of(tensor.dtype())});
  fingerprint_.push_back(is_made ? storage->bytes() : -1);
  storage->mark_queued(queue_, /*is_write=*/is_made);
  return entry->second;
}

void Recording::add(Primitive primitive, std::string line) {
  Fingerprinter fingerprinter(*this, line);
  visit_fields(primitive, fingerprinter);
  primitives_.push_back(std::move(primitive));
  fingerprint_ends_.push_back(fingerprint_.size());
  if (line.empty()) return;
  lines_.resize(primitives_.size());
  lines_.back() = std::move(line);
}

void Recording::finish() {
  for (size_t i = 0; i < buffers_.size(); ++i) {
    std::shared_ptr<Storage> alive = originals_[i].storage.lock();
    if (!alive) continue;
    buffers_[i].kept = buffers_[i].stand_in;
    arguments_.memory.push_back({std::move(alive), originals_[i].origin});
    originals_[i].held = nullptr;
    fingerprint_.push_back(static_cast<int64_t>(i));
  }
  // Backends read these switches as they choose kernels.
  fingerprint_.insert(
      fingerprint_.end(),
      {static_cast<int64_t>(device_.type), device_.index, allow_tf32().matmul, allow_tf32().cudnn,
       deterministic_convolutions(), are_deterministic_algorithms_enabled()});
}

void Recording::let_go() {
  for (Original& original : originals_) {
    if (const auto storage = std::exchange(original.storage, {}).lock())
      storage->clear_queued(queue_);
    original.held = nullptr;
  }
  arguments_.memory.clear();
}

std::span<const int64_t> Recording::fingerprint_at(size_t position) const {
  const size_t begin = position == 0 ? 0 : fingerprint_ends_[position - 1];
  return std::span(fingerprint_).subspan(begin, fingerprint_ends_[position] - begin);
}

bool Recording::is_alike_at(size_t position, const Recording& other) const {
  // A fingerprint spells a tensor out only where it first comes.
  return std::ranges::equal(fingerprint_at(position), other.fingerprint_at(position)) &&
         shapes_in(primitives_[position]) == shapes_in(other.primitives_[position]);
}

std::string Recording::difference_from(const Recording& other) const {
  const size_t same =
      std::ranges::mismatch(fingerprint_, other.fingerprint_).in1 - fingerprint_.begin();
  const size_t first =
      std::ranges::upper_bound(fingerprint_ends_, same) - fingerprint_ends_.begin();
  const bool is_here = first < primitives_.size(), was_there = first < other.primitives_.size();
  if (!is_here && !was_there) return "other tensors outlive it than in the call before";
  const std::string now = is_here ? words_for(primitives_[first]) : "nothing more";
  const std::string before = was_there ? words_for(other.primitives_[first]) : "nothing more";
  const bool has_line = first < lines_.size() && !lines_[first].empty();
  return concat(has_line ? "at " + lines_[first] : concat("as primitive ", first + 1), " it runs ",
                now,
                now == before ? " with other settings or tensors than the call before"
                              : ", where the call before ran " + before);
}

}  // namespace mezzo::capturing
