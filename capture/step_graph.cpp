#include "mezzo/capture/step_graph.h"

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
  close_gaps();
}

std::vector<Use> StepGraph::uses(size_t position) const {
  std::vector<Use> found;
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

bool StepGraph::inputs_last_until(size_t position, size_t later) const {
  for (const Use& use : uses(position)) {
    const std::vector<size_t>& writers = writers_[use.buffer];
    const auto next = std::lower_bound(writers.begin(), writers.end(), position);
    if (use.reads() && next != writers.end() && *next <= later) return false;
  }
  return true;
}

bool StepGraph::can_join(size_t from, size_t to) const {
  const auto [first, last] = std::minmax(from, to);
  const auto has_any = [](const std::vector<size_t>& positions, size_t begin, size_t end) {
    return std::ranges::lower_bound(positions, begin) != std::ranges::lower_bound(positions, end);
  };
  const auto is_used = [&](size_t buffer, size_t begin, size_t end) {
    return has_any(readers_[buffer], begin, end) || has_any(writers_[buffer], begin, end);
  };
  for (const Use& use : uses(from)) {
    if (use.writes() ? is_used(use.buffer, first + 1, last)
                     : has_any(writers_[use.buffer], first + 1, last))
      return false;
  }
  for (const Use& use : uses(last)) {
    if (use.writes() && is_used(use.buffer, first, first + 1)) return false;
  }
  return true;
}

void StepGraph::set_listed(size_t position, bool listed) {
  for (const Use& use : uses(position)) {
    if (use.reads()) set_member(readers_[use.buffer], position, listed);
    if (use.writes()) set_member(writers_[use.buffer], position, listed);
  }
}

void StepGraph::replace(size_t position, Primitive primitive) {
  set_listed(position, false);
  if (!primitive.origin) primitive.origin = primitives[position].origin;
  primitives[position] = std::move(primitive);
  set_listed(position, true);
}

void StepGraph::remove(size_t position) {
  set_listed(position, false);
  removed_[position] = true;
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
  close_gaps();
}

void StepGraph::close_gaps() {
  std::vector<Primitive> remaining;
  remaining.reserve(primitives.size() + inserted_.size());
  for (size_t i = 0; i <= primitives.size(); ++i) {
    while (!inserted_.empty() && inserted_.begin()->first == i)
      remaining.push_back(std::move(inserted_.extract(inserted_.begin()).mapped()));
    if (i < primitives.size() && !removed_[i]) remaining.push_back(std::move(primitives[i]));
  }
  primitives = std::move(remaining);
  removed_.assign(primitives.size(), false);
  readers_.assign(buffers.size(), {});
  writers_.assign(buffers.size(), {});
  for (size_t position = 0; position < primitives.size(); ++position) set_listed(position, true);
}

}  // namespace mezzo::capturing
