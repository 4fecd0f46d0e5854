#include "mezzo/capture/graph/stages.h"

#include <future>

#include "mezzo/capture/schedule/arena.h"
#include "mezzo/capture/schedule/dependencies.h"
#include "mezzo/core/backend.h"

namespace mezzo::capturing {
namespace {

Device device_of(const Primitive& primitive) {
  if (const auto* transfer = std::get_if<prim::Transfer>(&primitive))
    return (transfer->target.device().is_cpu() ? transfer->source : transfer->target).device();
  Device device;
  for_each_tensor(const_cast<Primitive&>(primitive),
                  [&](Tensor& x, Fields::Access /*access*/) { device = x.device(); });
  return device;
}

/// Runs copies between devices one by one, and collectives side by side: each may wait for those of
/// the other devices.
class Crossing : public Executable {
 public:
  explicit Crossing(std::vector<Primitive> primitives) : schedule_{std::move(primitives)} {}

  void run() override {
    std::vector<std::future<void>> running;
    std::set<int> busy;
    const auto finish = [&] {
      for (std::future<void>& work : std::exchange(running, {})) work.get();
      busy.clear();
    };
    for (const Primitive& primitive : schedule_.primitives) {
      const Device device = device_of(primitive);
      Backend& runner = backend(device);
      const bool beside_others = is_collective(primitive) && device.is_cuda();
      if (!beside_others || busy.contains(device.index)) finish();
      if (!beside_others) {
        runner.run(primitive);
        continue;
      }
      busy.insert(device.index);
      running.push_back(std::async(std::launch::async, [&, stream = &runner.current_stream()] {
        runner.set_current_stream(*stream);
        runner.run(primitive);
      }));
    }
    finish();
  }
  const Schedule& schedule() const override { return schedule_; }
  int64_t launches() const override { return std::ssize(schedule_.primitives); }

 private:
  Schedule schedule_;
};

struct Part {
  std::optional<Device> device;
  std::vector<size_t> positions;
  std::set<size_t> buffers;
};

std::vector<Part> cut(const StepGraph& whole) {
  std::vector<Part> parts;
  size_t first_open = 0;
  for (size_t position = 0; position < whole.primitives.size(); ++position) {
    const Primitive& primitive = whole.primitives[position];
    const bool crosses =
        std::holds_alternative<prim::Transfer>(primitive) || is_collective(primitive);
    const auto device = crosses ? std::nullopt : std::optional(device_of(primitive));
    if (!parts.empty() && parts.back().device.has_value() == crosses) first_open = parts.size();
    const std::span open = std::span(parts).subspan(first_open);
    const auto found = std::ranges::find(open, device, &Part::device);
    Part& part = found != open.end() ? *found : parts.emplace_back(Part{device});
    part.positions.push_back(position);
    for (const Use& use : whole.uses(position)) part.buffers.insert(use.buffer);
  }
  return parts;
}

/// A temporary that leaves its part gets lasting memory, and no part may treat it as its own.
void keep_shared_buffers(StepGraph& whole, const std::vector<Part>& parts) {
  std::set<size_t> seen;
  for (const Part& part : parts) {
    for (size_t index : part.buffers) {
      if (seen.insert(index).second && part.device) continue;
      Buffer& buffer = whole.buffers[index];
      if (!buffer.kept)
        buffer.kept =
            std::make_shared<Storage>(buffer.stand_in->device(), buffer.stand_in->bytes());
      buffer.made_by_step = false;
      buffer.stand_in->bind(buffer.kept->data(), buffer.kept);
    }
  }
}

Compilation crossing_of(StepGraph graph) {
  Compilation compiled{.explanation = concat(graph.primitives.size(), " between devices\n")};
  for (size_t i = 0; i < graph.buffers.size(); ++i) {
    if (!graph.writers(i).empty()) compiled.written.push_back(graph.buffers[i].kept);
  }
  compiled.executable = std::make_unique<Crossing>(std::move(graph.primitives));
  return compiled;
}

}  // namespace

std::vector<Stage> compile_in_stages(Recording& recording, const std::shared_ptr<Arena>& arena,
                                     const std::set<std::string>& disabled) {
  StepGraph whole(std::move(recording.primitives()), std::move(recording.buffers()));
  std::vector<Stage> stages;
  if (!recording.spans_devices()) {
    stages.push_back({recording.device(), compile(std::move(whole), arena, disabled)});
    return stages;
  }

  const std::vector<Part> parts = cut(whole);
  keep_shared_buffers(whole, parts);
  std::map<std::pair<DeviceType, int>, std::shared_ptr<Arena>> arenas;
  for (const Part& part : parts) {
    std::vector<Primitive> primitives;
    std::vector<Buffer> buffers;
    primitives.reserve(part.positions.size());
    buffers.reserve(part.buffers.size());
    for (size_t position : part.positions) primitives.push_back(whole.primitives[position]);
    for (size_t index : part.buffers) buffers.push_back(whole.buffers[index]);
    StepGraph graph(std::move(primitives), std::move(buffers));
    if (!part.device) {
      stages.push_back({{}, crossing_of(std::move(graph))});
      continue;
    }
    std::shared_ptr<Arena>& own = arenas[{part.device->type, part.device->index}];
    if (!own) own = std::make_shared<Arena>(*part.device);
    stages.push_back({part.device, compile(std::move(graph), own, disabled)});
  }
  return stages;
}

}  // namespace mezzo::capturing
