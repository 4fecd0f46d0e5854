#include "mezzo/cuda/conv/convolution_plan.h"

#include <map>

#include "mezzo/core/channels_last.h"
#include "mezzo/core/determinism.h"
#include "mezzo/core/modes.h"
#include "mezzo/cuda/runtime/tuner.h"

// cuDNN 9 marks the handle attributes as deprecated, but its early releases have no other way.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace mezzo::cuda {
namespace {

using cudnn::Attribute;
using cudnn::Builder;
using cudnn::Descriptor;
using prim::Convolution;
using SharedPlan = std::shared_ptr<const cudnn::Plan>;

/// The identifiers of the input, the weight and the output.
constexpr std::array<int64_t, 3> kTensorIds = {1, 2, 3};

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
struct OperationGraph {
  std::array<Descriptor, 3> tensors;
  Descriptor geometry, operation, graph;

  OperationGraph(cudnnHandle_t handle, prim::ConvolutionPass pass, const Convolution& c) {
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
                       .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, Shape{cudnn::kAlignment})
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
};

/// Whether an engine is as precise as was asked for, and is ready without compiling, which would
/// take about a second for each candidate.
bool is_acceptable(const cudnn::Configuration& engine, const Convolution& c) {
  const bool deterministic = deterministic_convolutions() || are_deterministic_algorithms_enabled();
  if (engine.has(CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) ||
      engine.has(CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS) ||
      engine.has(CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION) ||
      (deterministic && engine.has(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC)))
    return false;
  const bool exact_float32 = c.input.dtype() == kFloat32 && !c.allow_tf32;
  return !exact_float32 ||
         !(engine.has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE) || engine.has(CUDNN_NUMERICAL_NOTE_FFT) ||
           engine.has(CUDNN_NUMERICAL_NOTE_WINOGRAD));
}

/// The acceptable engines of one of cuDNN's heuristics, in its order. A plan takes milliseconds to
/// build, so none is built before it is asked for.
class Engines {
 public:
  Engines(Gpu& gpu, const OperationGraph& graph, cudnnBackendHeurMode_t mode, const Convolution& c)
      : gpu_(gpu), found_(cudnn::Configuration::proposed(graph.graph, mode)) {
    std::erase_if(found_, [&](const auto& engine) { return !is_acceptable(engine, c); });
  }

  size_t size() const { return found_.size(); }
  /// Null if the engine turns out not to support the problem.
  const SharedPlan& plan(size_t index) {
    const auto [entry, is_new] = plans_.try_emplace(index);
    if (std::optional made = is_new ? cudnn::Plan::of(gpu_, found_[index]) : std::nullopt)
      entry->second = std::make_shared<cudnn::Plan>(std::move(*made));
    return entry->second;
  }

 private:
  Gpu& gpu_;
  std::vector<cudnn::Configuration> found_;
  std::map<size_t, SharedPlan> plans_;
};

/// Workspaces count towards peak memory, so they stay in proportion to the problem.
int64_t most_workspace_bytes(const Convolution& c) {
  constexpr int64_t kModest = 32 << 20;
  const int64_t elements = c.input.numel() + c.weight.numel() + c.output.numel();
  return std::max(kModest, 2 * elements * size_of(c.input.dtype()));
}

}  // namespace

ConvolutionPlan::ConvolutionPlan(Gpu& gpu, prim::ConvolutionPass pass, const Convolution& c,
                                 const std::string& name, size_t most_to_time) {
  const OperationGraph graph(cudnn_handle(gpu), pass, c);
  const auto is_usable = [most = most_workspace_bytes(c)](const SharedPlan& plan) {
    return plan && plan->workspace_bytes() <= most;
  };
  SharedPlan leanest;
  for (cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    if (!graph.graph) break;
    Engines engines(gpu, graph, mode, c);
    const size_t fastest =
        fastest_candidate(gpu, concat(name, " heuristic ", static_cast<int>(mode)),
                          std::min(engines.size(), most_to_time), [&](size_t i) {
                            plan_ = engines.plan(i);
                            if (!is_usable(plan_)) throw Unsupported("this engine is unusable");
                            run(gpu, c);
                          });
    for (size_t i = fastest; i < engines.size(); ++i) {
      plan_ = engines.plan(i);
      if (is_usable(plan_)) return;
      if (plan_ && (!leanest || plan_->workspace_bytes() < leanest->workspace_bytes()))
        leanest = plan_;
    }
    if (leanest) break;
  }
  if (!leanest) {
    fail<Unsupported>("convolution: cuDNN has no kernel for input ", describe(c.input),
                      " and weight ", c.weight.shape());
  }
  if (is_in_trial(gpu)) throw Unsupported("so large a workspace is only a last resort");
  plan_ = leanest;
}

void ConvolutionPlan::run(Gpu& gpu, const Convolution& c) const {
  plan_->run(gpu, kTensorIds, std::array{c.input.data(), c.weight.data(), c.output.data()});
}

}  // namespace mezzo::cuda
