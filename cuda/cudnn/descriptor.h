#pragma once

#include <span>

#include "mezzo/cuda/cudnn/handle.h"

/// cuDNN's graph interface, in which everything is a descriptor with attributes.
namespace mezzo::cuda::cudnn {

using Descriptor = Owned<cudnnBackendDescriptor_t, cudnnBackendDestroyDescriptor>;
using Attribute = cudnnBackendAttributeName_t;

/// The addresses of a graph's tensors must be multiples of this.
inline constexpr int64_t kAlignment = 16;

/// Sets the attributes of a new descriptor.
class Builder {
 public:
  explicit Builder(cudnnBackendDescriptorType_t type);

  Builder& set(Attribute name, cudnnBackendAttributeType_t type, int64_t count, const void* data);
  template <class T>
  Builder& set(Attribute name, cudnnBackendAttributeType_t type, T value) {
    return set(name, type, 1, &value);
  }
  Builder& set(Attribute name, const Shape& values) {
    return set(name, CUDNN_TYPE_INT64, values.size(), values.begin());
  }
  Builder& set(Attribute name, const Descriptor& value) {
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, value.get());
  }

  Descriptor finish();
  /// Null if cuDNN does not support what was described.
  Descriptor try_finish();

 private:
  Descriptor made_;
};

/// Reads up to `most` values of an attribute, and returns how many it has.
int64_t get(const Descriptor& from, Attribute name, cudnnBackendAttributeType_t type, int64_t most,
            void* values);

/// An engine with its settings, as cuDNN's heuristics propose it for a graph of operations.
struct Configuration {
  static std::vector<Configuration> proposed(const Descriptor& graph, cudnnBackendHeurMode_t mode);

  bool has(cudnnBackendBehaviorNote_t note) const;
  bool has(cudnnBackendNumericalNote_t note) const;

  Descriptor descriptor;
};

/// A configuration that is ready to run.
class Plan {
 public:
  /// Nothing if the engine turns out not to support the graph.
  static std::optional<Plan> of(Gpu& gpu, const Configuration& configuration);

  int64_t workspace_bytes() const { return workspace_bytes_; }
  void run(Gpu& gpu, std::span<const int64_t> tensor_ids, std::span<void* const> addresses) const;

 private:
  Descriptor plan_;
  int64_t workspace_bytes_ = 0;
};

}  // namespace mezzo::cuda::cudnn
