#include "mezzo/capture/auto_capture.h"

#include <pthread.h>

#include <iostream>

#include "mezzo/capture/graph/step_graph.h"
#include "mezzo/capture/record/tracer.h"
#include "mezzo/core/modes.h"

namespace mezzo {
namespace {

/// A graph of fewer gains less than copying its arguments costs.
constexpr size_t kLeastPrimitives = 4;
/// Bounds the memory of a loop that passes no milestone.
constexpr size_t kMostPrimitives = 1 << 16;
/// A weight that has not come again after so many others was not the first of a loop.
constexpr int kMostLayers = 2048;

/// The id of the oldest storage of a GEMM or a convolution, which is that of its weight.
std::optional<uint64_t> weight_of(Primitive& primitive) {
  if (!capturing::is_one_of<prim::Matmul>(primitive) &&
      !capturing::is_one_of(primitive, prim::ConvolutionFamily()))
    return std::nullopt;
  uint64_t oldest = UINT64_MAX;
  capturing::for_each_tensor(primitive, [&](Tensor& x, Fields::Access /*access*/) {
    oldest = std::min(oldest, x.storage()->id());
  });
  return oldest;
}

/// Ends parts where a loop repeats itself, so that each pass through it queues the same parts.
class LoopTracer : public capturing::Tracer {
 public:
  LoopTracer()
      : Tracer(
            std::make_shared<capturing::ReplayCache>(std::set<std::string>(), kLeastPrimitives)) {}

  using Tracer::cache;
  bool is_automatic() const override { return true; }

  bool take(Primitive& primitive, Device device, const Hazards& hazards) override {
    if (backward_depth_ == 0 && begins_next_batch(primitive)) end_call();
    if (is_resting_) return false;
    if (queued() == kMostPrimitives) run_queued();
    return Tracer::take(primitive, device, hazards);
  }

  std::weak_ptr<BackwardTracer> note_tape_entry() override {
    taped_part_ = part();
    return {};
  }

  void note(Milestone milestone) override {
    switch (milestone) {
      case Milestone::kBackwardBegins:
        ++backward_depth_;
        break;
      case Milestone::kBackwardEnds:
        first_weight_.reset();
        if (--backward_depth_ == 0) end_call();
        break;
      case Milestone::kGradientsCleared:
        // What the last pass left, such as a running sum, stays out of the next forward pass.
        if (taped_part_ != part()) run_queued();
        break;
      default:
        run_queued();
    }
  }

 private:
  /// An evaluation has no backward pass, so its loop shows only in that the first layer comes
  /// again.
  bool begins_next_batch(Primitive& primitive) {
    if (modes().grad_enabled || taped_part_ == part()) return false;
    const std::optional<uint64_t> weight = weight_of(primitive);
    if (!weight) return false;
    const bool comes_again = weight == first_weight_;
    if (comes_again || !first_weight_ || ++layers_since_first_ > kMostLayers) {
      first_weight_ = weight;
      layers_since_first_ = 0;
    }
    return comes_again;
  }

  void end_call() {
    run_queued();
    const capturing::Tally tally = take_tally();
    const bool was_resting = std::exchange(is_resting_, false);
    if (!was_resting && tally.parts > 0) cache().count(tally);
    is_resting_ = cache().takes_a_rest();
  }

  int backward_depth_ = 0;
  uint64_t taped_part_ = 0;
  std::optional<uint64_t> first_weight_;
  int layers_since_first_ = 0;
  bool is_resting_ = false;
};

/// Other threads may still use what this one has queued when it ends.
struct ThreadsTracer {
  ThreadsTracer() = default;
  ThreadsTracer(const ThreadsTracer&) = delete;
  ThreadsTracer& operator=(const ThreadsTracer&) = delete;
  ~ThreadsTracer() {
    try {
      auto_capture(false);
    } catch (const std::exception& error) {
      std::cerr << "mezzo: queued work failed as its thread ended: " << error.what() << '\n';
    }
  }

  std::unique_ptr<LoopTracer> tracer;
};

thread_local ThreadsTracer of_this_thread;

/// A forked worker inherits this thread, but cannot use or even release its graphs.
void abandon_in_child() {
  if (of_this_thread.tracer.release() != nullptr) Recorder::set_current(nullptr);
}

}  // namespace

void auto_capture(bool enabled) {
  std::unique_ptr<LoopTracer>& tracer = of_this_thread.tracer;
  if (enabled == (tracer != nullptr)) return;
  MEZZO_CHECK(Recorder::current() == tracer.get(),
              "auto_capture: it cannot be turned on or off inside a captured step");
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, abandon_in_child);
  const std::unique_ptr<LoopTracer> ending =
      std::exchange(tracer, enabled ? std::make_unique<LoopTracer>() : nullptr);
  Recorder::set_current(tracer.get());
  if (ending) ending->run_queued();
}

CaptureStats auto_capture_stats() {
  const auto& tracer = of_this_thread.tracer;
  return tracer ? tracer->cache().stats() : CaptureStats();
}

std::string explain_auto_capture() {
  const auto& tracer = of_this_thread.tracer;
  return tracer ? tracer->cache().explain() : "Automatic capture is off on this thread.\n";
}

}  // namespace mezzo
