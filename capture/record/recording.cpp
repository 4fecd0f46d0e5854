#include "mezzo/capture/record/recording.h"

#include <set>

#include "mezzo/capture/graph/step_graph.h"
#include "mezzo/core/determinism.h"
#include "mezzo/core/modes.h"

namespace mezzo::capturing {
namespace {

constexpr size_t kMostViews = 8;

/// The words that spell a tensor out. Its sizes and strides follow them.
enum TensorWord : uint8_t { kBufferWord, kDTypeWord, kOffsetWord, kRankWord, kTensorWords };

/// It counts as defined, and costs no count of references.
Tensor placeholder() {
  static TensorImpl nothing(nullptr, kBool, {});
  return Tensor(std::shared_ptr<TensorImpl>(std::shared_ptr<void>(), &nothing));
}

/// An error may come long after the line that caused it, so its message has to name that line.
const char* with_line(const std::string& line, const char* text) {
  if (line.empty()) return text;
  static std::mutex mutex;
  static auto& texts = *new std::set<std::string>;
  const std::scoped_lock lock(mutex);
  return texts.insert(line + ": " + text).first->c_str();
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

/// Adds all of a primitive's fields to the fingerprint, and takes its tensors away, so that they
/// live only as long as the program holds them.
class Recording::Fingerprinter : public Fields {
 public:
  Fingerprinter(Recording& recording, const std::string& line)
      : recording_(recording), line_(line) {}

 private:
  void on_tensor(Tensor& tensor, Access access) override {
    recording_.add_words_for(tensor, access != Access::kRead);
    tensor = placeholder();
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
  const auto [entry, is_new] = buffer_by_storage_id_.try_emplace(storage->id(), originals_.size());
  if (!is_new) return entry->second;

  const bool is_made = storage->lacks_memory();
  originals_.push_back({storage, is_made ? nullptr : storage,
                        is_made ? 0 : tensor.layout().offset * size_of(tensor.dtype()),
                        storage->bytes(), is_made});
  fingerprint_.push_back(is_made ? storage->bytes() : -1);
  storage->mark_queued(queue_, /*is_write=*/is_made);
  return entry->second;
}

void Recording::add_words_for(const Tensor& tensor, bool is_write) {
  const size_t buffer = buffer_of(tensor);
  Original& original = originals_[buffer];
  if (is_write && !std::exchange(original.is_written, true))
    tensor.storage()->mark_queued(queue_, /*is_write=*/true);
  const Layout& layout = tensor.layout();
  const int rank = layout.shape.size();
  std::array<int64_t, kTensorWords + 2 * kMaxRank> words;
  words[kBufferWord] = static_cast<int64_t>(buffer);
  words[kDTypeWord] = static_cast<int64_t>(tensor.dtype());
  words[kOffsetWord] = layout.offset * size_of(tensor.dtype()) - original.origin;
  words[kRankWord] = rank;
  for (int d = 0; d < rank; ++d) {
    words[kTensorWords + d] = layout.shape[d];
    words[kTensorWords + rank + d] = layout.strides[d];
  }
  tensor_starts_.push_back(fingerprint_.size());
  fingerprint_.insert(fingerprint_.end(), words.begin(), &words[kTensorWords] + rank + rank);
}

Tensor Recording::stand_in_from(const int64_t* words) {
  const int64_t buffer = words[kBufferWord], rank = words[kRankWord];
  const auto dtype = static_cast<DType>(words[kDTypeWord]);
  const int64_t *sizes = words + kTensorWords, *strides = sizes + rank;
  const Layout layout{Shape(sizes, strides), Shape(strides, strides + rank),
                      (words[kOffsetWord] + originals_[buffer].origin) / size_of(dtype)};
  Usage& usage = usages_[buffer];
  for (const Tensor& known : usage.views) {
    if (known.dtype() == dtype && known.layout() == layout) return known;
  }
  Tensor view(buffers_[buffer].stand_in, dtype, layout);
  if (!buffers_[buffer].made_by_step && view.numel() > 0) {
    const auto [begin, end] = byte_range(view);
    usage.begin = usage.end == 0 ? begin : std::min(usage.begin, begin);
    usage.end = std::max(usage.end, end);
  }
  usage.has_more_views = usage.views.size() == kMostViews;
  if (!usage.has_more_views) usage.views.push_back(view);
  return view;
}

void Recording::make_stand_ins() {
  for (const Original& original : originals_) {
    const auto stand_in = std::make_shared<Storage>(device_, original.bytes, nullptr, nullptr);
    buffers_.push_back({stand_in, original.is_kept ? stand_in : nullptr, original.is_made});
    usages_.push_back({.is_written = original.is_written});
  }
  auto start = tensor_starts_.begin();
  for (Primitive& primitive : primitives_) {
    for_each_tensor(primitive, [&](Tensor& x, Fields::Access /*access*/) {
      x = stand_in_from(&fingerprint_[*start++]);
    });
  }
}

void Recording::add(Primitive&& primitive, std::string line) {
  Fingerprinter fingerprinter(*this, line);
  visit_fields(primitive, fingerprinter);
  primitives_.push_back(std::move(primitive));
  fingerprint_ends_.push_back(fingerprint_.size());
  if (line.empty()) return;
  lines_.resize(primitives_.size());
  lines_.back() = std::move(line);
}

void Recording::finish() {
  for (size_t i = 0; i < originals_.size(); ++i) {
    std::shared_ptr<Storage> alive = originals_[i].storage.lock();
    if (!alive) continue;
    originals_[i].is_kept = true;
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
  return std::ranges::equal(fingerprint_at(position), other.fingerprint_at(position));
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
