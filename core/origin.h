#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "mezzo/core/tensor.h"

/// Where work comes from. It is tracked only while a profiler listens or a step is watched, so a
/// step whose code is skipped can still be profiled op by op.
namespace mezzo {

enum class Activity : uint8_t {
  /// Named by the user.
  kRange,
  /// Named by its dotted path, which is empty for the outermost module.
  kModule,
  // An op of the forward pass, of the backward pass, between that and the optimizer (clipping,
  // unscaling), and the optimizer's step.
  kOp,
  kGradient,
  kUpdate,
  kStep,
  kPrimitive,
  /// The host waits for a batch.
  kLoading,
  /// The host needs a device to have finished.
  kWaiting,
  /// Compiling or timing kernels, or optimising a recorded step.
  kPreparing,
  /// A call of a captured step; within it, work that runs as it was recorded, or as it was
  /// compiled.
  kCapturedStep,
  kRecording,
  kReplaying
};

inline bool is_op(Activity activity) {
  return activity >= Activity::kOp && activity <= Activity::kStep;
}

enum class Phase : uint8_t { kForward, kBackward, kUpdate };

/// One activity, and through `outer` those that it is part of.
struct Origin {
  Activity activity = Activity::kRange;
  std::string name;
  /// For a gradient, the module that ran the forward op.
  std::string module;
  Phase phase = Phase::kForward;
  /// Of an op's differentiable inputs.
  std::vector<Shape> input_shapes;
  std::shared_ptr<const Origin> outer;
};

using SharedOrigin = std::shared_ptr<const Origin>;

bool origins_are_tracked();

/// Makes what this thread does, while it lives, part of an activity. It does nothing unless origins
/// are tracked.
class ActivityScope {
 public:
  ActivityScope(Activity activity, std::string_view name);
  /// Differentiates the op `name`. `forward` is what `finish_op` returned for it, or null.
  ActivityScope(std::string_view name, const SharedOrigin& forward);
  /// Enters an activity that exists already.
  explicit ActivityScope(SharedOrigin origin);
  ActivityScope(const ActivityScope&) = delete;
  ActivityScope& operator=(const ActivityScope&) = delete;
  ~ActivityScope();

  const SharedOrigin& origin() const { return origin_; }

 private:
  void enter(SharedOrigin origin);

  SharedOrigin origin_, previous_;
  uint64_t span_ = 0;
};

struct Primitive;

/// A new origin for a primitive that is being dispatched. Null inside another primitive, whose work
/// this then is.
SharedOrigin origin_for(Primitive& primitive);

/// An op says its name last, as it goes on the tape. This hands it the latest primitives: those
/// that made `outputs` from `inputs`. Returns null unless origins are tracked.
SharedOrigin finish_op(const char* name, std::span<const Tensor> outputs,
                       std::span<const Tensor> inputs);

}  // namespace mezzo
