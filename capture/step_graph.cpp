#include "mezzo/capture/step_graph.h"

namespace mezzo::capturing {
namespace {

class UseCollector : public Fields {
 public:
  explicit UseCollector(const StepGraph& graph) : graph_(graph) {}
  std::vector<Use> uses;

 private:
  void on_tensor(Tensor& tensor, Access access) override {
    uses.push_back({graph_.buffer_of(tensor), access, tensor});
  }

  const StepGraph& graph_;
};

void set_member(std::vector<size_t>& positions, size_t position, bool member) {
  const auto place = std::lower_bound(positions.begin(), positions.end(), position);
  const bool found = place != positions.end() && *place == position;
  if (member && !found) positions.insert(place, position);
  if (!member && found) positions.erase(place);
}

}  // namespace

StepGraph::StepGraph(std::vector<Primitive> primitives, std::vector<Buffer> buffers)
    : primitives(std::move(primitives)),
      buffers(std::move(buffers)),
      removed_(this->primitives.size()) {
  for (size_t i = 0; i < this->buffers.size(); ++i)
    buffer_by_stand_in_[this->buffers[i].stand_in.get()] = i;
  close_gaps();
}

std::vector<Use> StepGraph::uses(size_t position) const {
  UseCollector collector(*this);
  visit_fields(const_cast<Primitive&>(primitives[position]), collector);
  return std::move(collector.uses);
}

bool StepGraph::inputs_last_until(size_t position, size_t later) const {
  for (const Use& use : uses(position)) {
    const std::vector<size_t>& writers = writers_[use.buffer];
    const auto next = std::lower_bound(writers.begin(), writers.end(), position);
    if (use.reads() && next != writers.end() && *next <= later) return false;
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

void StepGraph::close_gaps() {
  std::vector<Primitive> remaining;
  for (size_t i = 0; i < primitives.size(); ++i) {
    if (!removed_[i]) remaining.push_back(std::move(primitives[i]));
  }
  primitives = std::move(remaining);
  removed_.assign(primitives.size(), false);
  readers_.assign(buffers.size(), {});
  writers_.assign(buffers.size(), {});
  for (size_t position = 0; position < primitives.size(); ++position) set_listed(position, true);
}

}  // namespace mezzo::capturing
