#pragma once

#include <map>

#include "mezzo/core/recorder.h"
#include "mezzo/cuda/runtime/gpu.h"

namespace mezzo::cuda {

/// Stands in for a GPU, to learn which kernels some work needs and compile them side by side.
class KernelBatch : public Launcher, private Recorder {
 public:
  explicit KernelBatch(Gpu& gpu) : gpu_(gpu) {}

  /// `work` launches on this batch, or dispatches primitives, none of which then runs.
  void add(const std::function<void()>& work);
  void add(const Primitive& primitive);
  bool is_empty() const { return wanted_.empty(); }
  void compile();

  void launch(const KernelKey& key, const std::function<KernelSource()>& source, Grid grid,
              const Arguments& arguments) override;
  int multiprocessors() const override { return gpu_.multiprocessors(); }
  int architecture() const override { return gpu_.architecture(); }
  int64_t most_shared_bytes() const override { return gpu_.most_shared_bytes(); }
  FaultLog fault_log() const override { return {}; }
  Arguments tensor_map(const Tensor& /*matrix*/, int64_t /*rows*/) const override { return {}; }
  Arguments box_map(const Tensor& /*x*/, const Shape& /*box*/,
                    const Shape& /*steps*/) const override {
    return {};
  }
  unsigned* counters() override { return nullptr; }

 private:
  bool take(Primitive& primitive, Device device, const Hazards& hazards) override;

  Gpu& gpu_;
  std::map<std::string, std::pair<KernelKey, KernelSource>> wanted_;
};

}  // namespace mezzo::cuda
