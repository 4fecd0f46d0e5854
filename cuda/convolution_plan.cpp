#include "mezzo/cuda/convolution_plan.h"

#include "mezzo/core/channels_last.h"
#include "mezzo/core/modes.h"
#include "mezzo/cuda/cudnn_handle.h"

// cuDNN 9 marks the handle attributes as deprecated, but its early releases have no other way.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace mezzo::cuda {
namespace {

using prim::Convolution;
using Descriptor = ConvolutionPlan::Descriptor;
using Attribute = cudnnBackendAttributeName_t;

/// The identifiers of the input, the weight and the output.
constexpr std::array<int64_t, 3> kTensorIds = {1, 2, 3};

Descriptor create(cudnnBackendDescriptorType_t type) {
  return Descriptor::make([type](auto* made) { return cudnnBackendCreateDescriptor(type, made); });
}

/// Sets the attributes of a new descriptor.
class Builder {
 public:
  explicit Builder(cudnnBackendDescriptorType_t type) : made_(create(type)) {}

  Builder& set(Attribute name, cudnnBackendAttributeType_t type, int64_t count, const void* data) {
    check(cudnnBackendSetAttribute(made_.get(), name, type, count, data), "describe a convolution");
    return *this;
  }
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

  Descriptor finish() {
    check(cudnnBackendFinalize(made_.get()), "describe a convolution");
    return std::move(made_);
  }
  /// Null if cuDNN does not support what was described.
  Descriptor try_finish() {
    return cudnnBackendFinalize(made_.get()) == CUDNN_STATUS_SUCCESS ? std::move(made_)
                                                                     : Descriptor();
  }

 private:
  Descriptor made_;
};

/// Reads up to `most` values of an attribute, and returns how many it has.
int64_t get(const Descriptor& from, Attribute name, cudnnBackendAttributeType_t type, int64_t most,
            void* values) {
  int64_t count = 0;
  check(cudnnBackendGetAttribute(from.get(), name, type, most, &count, values),
        "plan a convolution");
  return count;
}

struct PassAttributes {
  cudnnBackendDescriptorType_t operation;
  std::array<Attribute, 3> tensors;
  Attribute geometry, alpha, beta;
};

constexpr std::array<PassAttributes, 3> kPasses = {{
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
      CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y},
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY},
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY},
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA},
}};

/// The descriptors of a graph of one operation, which refer to one another.
struct Graph {
  std::array<Descriptor, 3> tensors;
  Descriptor geometry, operation, graph;

  Graph(cudnnHandle_t handle, prim::ConvolutionPass pass, const Convolution& c) {
    // cuDNN has more kernels for images than for volumes.
    const bool is_image = c.input.size(2) == 1 && c.geometry.padding[0] == 0;
    const auto without_depth = [&](Shape sizes, int depth) {
      if (is_image) sizes.erase(depth);
      return sizes;
    };
    const DType compute = compute_type(c.input.dtype());
    const Shape padding = without_depth(c.geometry.padding, 0);
    geometry = Builder(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
                   .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, cudnn_type(compute))
                   .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE,
                        CUDNN_CROSS_CORRELATION)
                   .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, Shape{padding.size()})
                   .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, padding)
                   .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, padding)
                   .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, without_depth(c.geometry.dilation, 0))
                   .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, without_depth(c.geometry.stride, 0))
                   .finish();

    const PassAttributes& names = kPasses[static_cast<size_t>(pass)];
    Builder builder(names.operation);
    const std::array operands = {&c.input, &c.weight, &c.output};
    for (size_t i = 0; i < operands.size(); ++i) {
      const Shape shape = without_depth(operands[i]->shape(), 2);
      tensors[i] = Builder(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
                       .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE,
                            cudnn_type(operands[i]->dtype()))
                       .set(CUDNN_ATTR_TENSOR_DIMENSIONS, shape)
                       .set(CUDNN_ATTR_TENSOR_STRIDES, channels_last::strides(shape))
                       .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, Shape{kTensorIds[i]})
                       .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, Shape{ConvolutionPlan::kAlignment})
                       .finish();
      builder.set(names.tensors[i], tensors[i]);
    }
    if (compute == kFloat64) {
      builder.set(names.alpha, CUDNN_TYPE_DOUBLE, 1.0).set(names.beta, CUDNN_TYPE_DOUBLE, 0.0);
    } else {
      builder.set(names.alpha, CUDNN_TYPE_FLOAT, 1.0F).set(names.beta, CUDNN_TYPE_FLOAT, 0.0F);
    }
    operation = builder.set(names.geometry, geometry).finish();
    graph = Builder(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
                .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation)
                .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle)
                .try_finish();
  }

  std::vector<Descriptor> configurations(cudnnBackendHeurMode_t mode) const {
    const Descriptor heuristic = Builder(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
                                     .set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
                                     .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode)
                                     .try_finish();
    if (!heuristic) return {};
    const auto results = [&](int64_t most, void* values) {
      return get(heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, most,
                 values);
    };
    std::vector<Descriptor> found(results(0, nullptr));
    std::vector<cudnnBackendDescriptor_t> handles;
    for (Descriptor& configuration : found) {
      configuration = create(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
      handles.push_back(configuration.get());
    }
    if (!found.empty()) found.resize(results(std::ssize(handles), handles.data()));
    return found;
  }
};

/// Whether an engine is as precise as was asked for, and is ready without compiling, which would
/// take about a second for each candidate.
bool is_acceptable(const Descriptor& configuration, const Convolution& c) {
  const Descriptor engine = create(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  cudnnBackendDescriptor_t handle = engine.get();
  get(configuration, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &handle);

  std::vector<cudnnBackendBehaviorNote_t> behaviors(CUDNN_BEHAVIOR_NOTE_TYPE_COUNT);
  behaviors.resize(get(engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE,
                       std::ssize(behaviors), behaviors.data()));
  if (std::ranges::count(behaviors, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) > 0) return false;

  std::vector<cudnnBackendNumericalNote_t> notes(CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  notes.resize(get(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                   std::ssize(notes), notes.data()));
  const bool exact_float32 = c.input.dtype() == kFloat32 && !c.allow_tf32;
  return std::ranges::none_of(notes, [&](cudnnBackendNumericalNote_t note) {
    return note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
           note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION ||
           (note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC && deterministic_convolutions()) ||
           (exact_float32 &&
            (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE || note == CUDNN_NUMERICAL_NOTE_FFT ||
             note == CUDNN_NUMERICAL_NOTE_WINOGRAD));
  });
}

}  // namespace

std::vector<ConvolutionPlan> ConvolutionPlan::find(Gpu& gpu, prim::ConvolutionPass pass,
                                                   const Convolution& c, size_t most) {
  cudnnHandle_t handle = cudnn_handle(gpu);
  const Graph graph(handle, pass, c);
  if (!graph.graph) return {};
  constexpr int64_t kModestWorkspace = 128 << 20;
  const int64_t volume_bytes = (c.input.numel() + c.output.numel()) * size_of(c.input.dtype());
  const int64_t most_bytes = std::max(kModestWorkspace, 2 * volume_bytes);

  std::vector<ConvolutionPlan> plans, too_large;
  for (cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    for (const Descriptor& configuration : graph.configurations(mode)) {
      if (!is_acceptable(configuration, c)) continue;
      Descriptor plan = Builder(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
                            .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle)
                            .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration)
                            .try_finish();
      if (!plan) continue;
      int64_t bytes = 0;
      get(plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &bytes);
      (bytes <= most_bytes ? plans : too_large).emplace_back(std::move(plan), bytes);
      if (plans.size() == most) break;
    }
    if (!plans.empty()) return plans;
  }
  const auto leanest = std::ranges::min_element(too_large, {}, &ConvolutionPlan::workspace_bytes_);
  if (leanest != too_large.end()) plans.push_back(std::move(*leanest));
  return plans;
}

void ConvolutionPlan::run(Gpu& gpu, const Convolution& c) const {
  const Tensor workspace = gpu.scratch(workspace_bytes_);
  const std::array addresses = {c.input.data(), c.weight.data(), c.output.data()};
  const Descriptor arguments =
      Builder(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
          .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, Shape(kTensorIds.begin(), kTensorIds.end()))
          .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, std::ssize(addresses),
               addresses.data())
          .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace.data())
          .finish();
  check(cudnnBackendExecute(cudnn_handle(gpu), plan_.get(), arguments.get()), "run a convolution");
}

}  // namespace mezzo::cuda
