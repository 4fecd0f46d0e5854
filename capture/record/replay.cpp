#include "mezzo/capture/record/replay.h"

#include "mezzo/capture/record/direct_run.h"
#include "mezzo/core/backend.h"
#include "mezzo/core/listener.h"
#include "mezzo/core/stream_order.h"

namespace mezzo::capturing {
namespace {

void run_copies(prim::MapEach copies, Device device) {
  if (copies.maps.empty()) return;
  const std::array work = {copies.maps.size() == 1 ? Primitive(std::move(copies.maps[0]))
                                                   : Primitive(std::move(copies))};
  show_to_listener(work, device, [&](size_t /*position*/) { backend(device).run(work[0]); });
}

}  // namespace

Replay::Replay(const Recording& recording, VaryingNumbers numbers,
               std::span<const std::weak_ptr<Storage>> earlier,
               std::shared_ptr<Workspace> workspace, std::set<std::string> disabled_passes)
    : device_(recording.device()),
      fingerprint_(recording.fingerprint()),
      numbers_(std::move(numbers)),
      workspace_(std::move(workspace)) {
  std::vector<Buffer> buffers = recording.buffers();
  for (size_t i = 0; i < buffers.size(); ++i) {
    if (!buffers[i].kept) continue;
    const size_t index = ports_.size();
    const auto& [storage, origin] = recording.arguments().memory[index];
    Port& port = ports_.emplace_back(buffers[i], recording.usage(i), origin);
    if (earlier.empty()) continue;
    const std::shared_ptr<Storage> before = earlier[index].lock();
    if (port.is_made() ? before != nullptr
                       : before != storage && !workspace_->outputs.contains(storage->data()))
      port.expect_to_move();
  }

  std::vector<Primitive> primitives = recording.primitives();
  for (Primitive& primitive : primitives) {
    primitive.origin = origins_.emplace_back(
        std::make_shared<Origin>(Origin{Activity::kPrimitive, name_of(primitive)}));
  }
  if (numbers_.count() > 0) {
    number_inputs_ = empty({static_cast<int64_t>(numbers_.count())}, kInt64, device_);
    buffers.push_back({number_inputs_.storage(), number_inputs_.storage()});
    numbers_.substitute(primitives, number_inputs_);
  }
  compile_ = [this, primitives = std::move(primitives), buffers = std::move(buffers),
              disabled = std::move(disabled_passes)]() mutable {
    const ActivityScope preparing(Activity::kPreparing, "optimise a recording");
    return compile(StepGraph(std::move(primitives), std::move(buffers)), workspace_->arena,
                   disabled);
  };
}

void Replay::learn_origins(const Recording& recording) {
  // Only once, as a profile may refer to them.
  if (!recording.origin_at(0) || std::exchange(has_origins_, true)) return;
  for (size_t i = 0; i < origins_.size(); ++i) {
    if (const SharedOrigin& origin = recording.origin_at(i)) *origins_[i] = *origin;
  }
}

Port::Traffic Replay::connect(const Arguments& arguments) {
  Port::Traffic traffic;
  for (size_t i = 0; i < ports_.size(); ++i)
    ports_[i].connect(arguments.memory[i], workspace_->outputs, traffic);
  if (!traffic.homeless.empty()) workspace_->outputs.lend(traffic.homeless);
  for (size_t i = 0; i < ports_.size(); ++i) ports_[i].bind(*arguments.memory[i].storage);
  return traffic;
}

void Replay::run(const Arguments& arguments) {
  if (!device_.is_cpu()) {
    Stream& stream = backend(device_).current_stream();
    Stream* last = std::exchange(workspace_->stream, &stream);
    if (last != nullptr && last != &stream) order_streams(*last, stream);
  }
  try {
    Port::Traffic traffic = connect(arguments);
    numbers_.upload(arguments.numbers, number_inputs_, uploaded_numbers_, traffic.before);
    run_copies(std::move(traffic.before), device_);
    // Passes may look at the inputs, which are now in place.
    if (compile_) compiled_ = std::exchange(compile_, nullptr)();
    run_for_listener(*compiled_.executable, device_);
    run_copies(std::move(traffic.after), device_);
  } catch (...) {
    for (size_t i = 0; is_compiled() && i < ports_.size(); ++i) {
      if (ports_[i].is_written()) give_up_on(*arguments.memory[i].storage, ports_[i].is_made());
    }
    throw;
  }
}

std::string Replay::explanation() const {
  return concat(compiled_.explanation, std::ranges::count_if(ports_, &Port::is_copied),
                " tensors are copied in or out, and ", numbers_.count(), " numbers vary\n");
}

}  // namespace mezzo::capturing
