#include "mezzo/capture/graph/step_graph.h"

#include <numeric>

namespace mezzo::capturing {
namespace {

class TensorVisitor : public Fields {
 public:
  explicit TensorVisitor(const std::function<void(Tensor&, Access)>& visit) : visit_(visit) {}

 private:
  void on_tensor(Tensor& tensor, Access access) override { visit_(tensor, access); }

  const std::function<void(Tensor&, Access)>& visit_;
};

void set_member(std::vector<size_t>& positions, size_t position, bool member) {
  const auto place = std::lower_bound(positions.begin(), positions.end(), position);
  const bool found = place != positions.end() && *place == position;
  if (member && !found) positions.insert(place, position);
  if (!member && found) positions.erase(place);
}

}  // namespace

int64_t first_element(const Layout& layout) {
  int64_t first = layout.offset;
  for (int d = 0; d < layout.shape.size(); ++d)
    first += std::min<int64_t>(layout.strides[d], 0) * (layout.shape[d] - 1);
  return first;
}

int64_t bytes_touched(const Tensor& x) {
  return std::min(x.numel(), x.layout().span() + 1) * size_of(x.dtype());
}

std::pair<int64_t, int64_t> byte_range(const Tensor& x) {
  const int64_t first = first_element(x.layout()), size = size_of(x.dtype());
  return {first * size, (first + x.layout().span() + 1) * size};
}

bool overlap(const Tensor& a, const Tensor& b) {
  if (a.storage() != b.storage()) return false;
  const auto [a_begin, a_end] = byte_range(a);
  const auto [b_begin, b_end] = byte_range(b);
  if (a_begin >= b_end || b_begin >= a_end) return false;
  // Blocks of columns lie among each other, yet apart: their runs repeat at a common pitch.
  int64_t pitch = 0;
  const auto run_of = [&](const Tensor& x) {
    int64_t run = 1;
    for (int d = 0; d < x.dim(); ++d) {
      if (x.stride(d) == 1) run += x.size(d) - 1;
      if (x.stride(d) != 1 && x.size(d) > 1)
        pitch = std::gcd(pitch, x.stride(d) * size_of(x.dtype()));
    }
    return run * size_of(x.dtype());
  };
  const int64_t a_run = run_of(a), b_run = run_of(b);
  const int64_t distance = pitch > 0 ? ((b_begin - a_begin) % pitch + pitch) % pitch : 0;
  return distance < a_run || distance + b_run > pitch;
}

void for_each_tensor(Primitive& primitive,
                     const std::function<void(Tensor&, Fields::Access)>& visit) {
  TensorVisitor visitor(visit);
  visit_fields(primitive, visitor);
}

StepGraph::StepGraph(std::vector<Primitive> primitives, std::vector<Buffer> buffers)
    : primitives(std::move(primitives)),
      buffers(std::move(buffers)),
      removed_(this->primitives.size()) {
  for (size_t i = 0; i < this->buffers.size(); ++i)
    buffer_by_stand_in_[this->buffers[i].stand_in.get()] = i;
  list_all();
}

std::vector<Use> StepGraph::uses(size_t position) const {
  constexpr size_t kUsual = 8;
  std::vector<Use> found;
  found.reserve(kUsual);
  for_each_tensor(const_cast<Primitive&>(primitives[position]),
                  [&](Tensor& tensor, Fields::Access access) {
                    found.push_back({buffer_of(tensor), access, tensor});
                  });
  return found;
}

bool StepGraph::is_whole_temporary(const Tensor& tensor) const {
  return !buffers[buffer_of(tensor)].kept && tensor.layout().offset == 0 &&
         tensor.layout().is_dense() &&
         tensor.numel() * size_of(tensor.dtype()) == tensor.storage()->bytes();
}

Tensor StepGraph::temporary(const Shape& shape, DType dtype, Device device) {
  const auto stand_in =
      std::make_shared<Storage>(device, shape.numel() * size_of(dtype), nullptr, nullptr);
  buffer_by_stand_in_[stand_in.get()] = buffers.size();
  buffers.push_back({.stand_in = stand_in, .made_by_step = true});
  readers_.emplace_back();
  writers_.emplace_back();
  return {stand_in, dtype, Layout{shape, contiguous_strides(shape)}};
}

bool StepGraph::lasts(const Tensor& x, size_t position, size_t later) const {
  return std::ranges::lower_bound(writers(x), position) >=
         std::ranges::upper_bound(writers(x), later);
}

bool StepGraph::inputs_last_until(size_t position, size_t later) const {
  return std::ranges::all_of(uses(position), [&](const Use& use) {
    return !use.reads() || lasts(use.tensor, position, later);
  });
}

bool StepGraph::can_move(size_t from, size_t to) const {
  const size_t begin = std::min(from, to) + 1, end = std::max(from, to);
  const auto has_any = [&](const std::vector<size_t>& positions) {
    return std::ranges::lower_bound(positions, begin) != std::ranges::lower_bound(positions, end);
  };
  return std::ranges::none_of(uses(from), [&](const Use& use) {
    return has_any(writers_[use.buffer]) || (use.writes() && has_any(readers_[use.buffer]));
  });
}

bool StepGraph::can_join(size_t from, size_t to) const {
  const size_t first = std::min(from, to);
  const auto overwrites = [&](const Use& use) {
    return use.writes() && (std::ranges::binary_search(readers_[use.buffer], first) ||
                            std::ranges::binary_search(writers_[use.buffer], first));
  };
  return can_move(from, to) && std::ranges::none_of(uses(std::max(from, to)), overwrites);
}

void StepGraph::set_listed(size_t position, bool listed) {
  for_each_tensor(primitives[position], [&](Tensor& tensor, Fields::Access access) {
    const size_t buffer = buffer_of(tensor);
    if (access != Fields::Access::kWrite) set_member(readers_[buffer], position, listed);
    if (access != Fields::Access::kRead) set_member(writers_[buffer], position, listed);
  });
}

void StepGraph::replace(size_t position, Primitive primitive) {
  set_listed(position, false);
  if (!primitive.origin) primitive.origin = primitives[position].origin;
  primitives[position] = std::move(primitive);
  set_listed(position, true);
  ++edits_;
}

void StepGraph::remove(size_t position) {
  set_listed(position, false);
  removed_[position] = true;
  ++edits_;
}

void StepGraph::merge(size_t from, size_t to, Primitive both) {
  both.origin = primitives[from].origin;
  remove(from);
  replace(to, std::move(both));
}

void StepGraph::insert_before(size_t position, Primitive primitive) {
  if (!primitive.origin && position < primitives.size())
    primitive.origin = primitives[position].origin;
  inserted_.emplace(position, std::move(primitive));
}

void StepGraph::reorder(const std::vector<size_t>& order) {
  std::vector<Primitive> reordered;
  reordered.reserve(order.size());
  for (size_t position : order) reordered.push_back(std::move(primitives[position]));
  primitives = std::move(reordered);
  list_all();
}

void StepGraph::close_gaps() {
  if (compact()) list_all();
}

void StepGraph::change_tensors(const std::function<void(Tensor&)>& change) {
  compact();
  for (Primitive& primitive : primitives)
    for_each_tensor(primitive, [&](Tensor& x, Fields::Access /*access*/) { change(x); });
  list_all();
}

bool StepGraph::compact() {
  if (inserted_.empty() && std::ranges::count(removed_, true) == 0) return false;
  std::vector<Primitive> remaining;
  remaining.reserve(primitives.size() + inserted_.size());
  for (size_t i = 0; i <= primitives.size(); ++i) {
    while (!inserted_.empty() && inserted_.begin()->first == i)
      remaining.push_back(std::move(inserted_.extract(inserted_.begin()).mapped()));
    if (i < primitives.size() && !removed_[i]) remaining.push_back(std::move(primitives[i]));
  }
  primitives = std::move(remaining);
  removed_.assign(primitives.size(), false);
  return true;
}

void StepGraph::list_all() {
  for (auto* lists : {&readers_, &writers_}) {
    lists->resize(buffers.size());
    for (std::vector<size_t>& positions : *lists) positions.clear();
  }
  for (size_t position = 0; position < primitives.size(); ++position) set_listed(position, true);
}

}  // namespace mezzo::capturing
