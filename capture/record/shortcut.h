#pragma once

#include "mezzo/capture/record/tracer.h"
#include "mezzo/capture/step_cache.h"

namespace mezzo::capturing {

/// Has the effect of a call of a pure step, without its code: it runs the step's one replay on
/// other inputs, and hands out new results and gradients.
class Shortcut {
 public:
  /// What a watched call began with.
  struct Start {
    uint64_t epoch = recording_epoch(), first_storage_id = Storage::next_id();
  };

  /// Takes over from the tracer of a watched call, whose work one replay did.
  Shortcut(Tracer& tracer, const Start& start, const Tensors& inputs, const StepResult& result);

  /// Why there can be no shortcut, if so. It completes "because it ...".
  const char* obstacle() const { return obstacle_; }
  /// Whether the watched call before did the same. Only the two together tell the memory that the
  /// step gets as an argument from the memory that it finds by itself.
  bool confirm(const Shortcut& earlier);

  bool holds(const Tensors& inputs) const;
  /// Nothing, if the step's own tensors have gone.
  std::optional<StepResult> run(const Tensors& inputs, ReplayCache& cache) const;

 private:
  /// Where the memory of one of the replay's ports comes from. If from nowhere, it is new.
  struct Source {
    int64_t bytes = 0, origin = 0;
    uint64_t id = 0;
    std::weak_ptr<Storage> lasting;
    /// Filled from the host by the watched call, and never written.
    std::shared_ptr<Storage> constant;
    /// The first input that lies in it.
    std::optional<size_t> input;
  };
  /// A tensor that each call makes anew.
  struct Output {
    size_t port;
    DType dtype;
    Layout layout;
    std::optional<Shape> nominal_strides;
  };
  /// What a `.grad` is afterwards: an output, a lasting tensor, or undefined.
  struct Gradient {
    std::weak_ptr<TensorImpl> owner;
    std::optional<size_t> output;
    Tensor lasting;
  };
  class Builder;

  uint64_t epoch_;
  std::shared_ptr<Replay> replay_;
  std::vector<int64_t> numbers_;
  std::vector<Source> sources_;
  /// For each input, its offset in bytes and its port, if it has one.
  std::vector<std::pair<int64_t, std::optional<size_t>>> inputs_;
  std::set<uint64_t> lasting_ids_;
  std::vector<Output> outputs_;
  std::vector<size_t> results_;
  std::any structure_;
  std::vector<Gradient> gradients_;
  std::vector<std::unique_ptr<HostState>> host_states_;
  const char* obstacle_ = nullptr;
};

}  // namespace mezzo::capturing
