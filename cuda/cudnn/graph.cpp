#include "mezzo/cuda/cudnn/graph.h"

#include <map>

// cuDNN 9 marks the handle attributes as deprecated, but its early releases have no other way.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace mezzo::cuda::cudnn {
namespace {

constexpr auto kPointwise = CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR,
               kReduction = CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR,
               kProduct = CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR,
               kReshape = CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR,
               kRandom = CUDNN_BACKEND_OPERATION_RNG_DESCRIPTOR;

/// Never emptied, as a CUDA graph may hold the kernels that a plan owns.
struct Plans {
  std::map<std::vector<int64_t>, Plan> by_description;
};

}  // namespace

/// A graph in cuDNN's own terms. The descriptors refer to one another, so all are kept.
class Graph::Descriptors {
 public:
  Descriptors(Gpu& gpu, Graph& graph) : gpu_(gpu), graph_(graph) {
    for (const Node& node : graph.nodes_) tensors_.push_back(describe(node));
    std::vector<cudnnBackendDescriptor_t> operations;
    operations.reserve(graph.operations_.size());
    for (const Operation& operation : graph.operations_)
      operations.push_back(keep(describe(operation)).get());
    whole_ = Builder(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
                 .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                      std::ssize(operations), operations.data())
                 .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, cudnn_handle(gpu))
                 .finish();
  }

  Plan plan() const {
    for (const Configuration& configuration : Configuration::proposed(whole_, CUDNN_HEUR_MODE_A)) {
      if (std::optional<Plan> plan = Plan::of(gpu_, configuration)) return std::move(*plan);
    }
    fail<Unsupported>("cuDNN ", cudnnGetVersion(), " has no kernel for a graph of ",
                      graph_.operations_.size(), " operations");
  }

 private:
  const Descriptor& keep(Descriptor descriptor) {
    return kept_.emplace_back(std::move(descriptor));
  }
  const Descriptor& tensor(Value value) const { return tensors_.at(value.id - 1); }

  Descriptor describe(const Node& node) const {
    Builder builder(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    builder.set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, cudnn_type(node.dtype))
        .set(CUDNN_ATTR_TENSOR_DIMENSIONS, node.shape)
        .set(CUDNN_ATTR_TENSOR_STRIDES, node.strides)
        .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, Shape{std::ssize(tensors_) + 1})
        .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, Shape{kAlignment})
        .set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, node.number.has_value())
        .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN,
             !node.memory.defined() && !node.number);
    if (node.offsets.id != 0)
      builder.set(CUDNN_ATTR_TENSOR_RAGGED_OFFSET_DESC, tensor(node.offsets));
    return builder.finish();
  }

  Descriptor describe(const Operation& operation) {
    Builder builder(operation.kind);
    const auto connect = [&](std::initializer_list<Attribute> inputs, Attribute output) {
      for (size_t i = 0; i < operation.inputs.size(); ++i) {
        if (operation.inputs[i].id != 0)
          builder.set(std::data(inputs)[i], tensor(operation.inputs[i]));
      }
      return builder.set(output, tensor(operation.output)).finish();
    };
    switch (operation.kind) {
      case kPointwise:
        builder.set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, keep(pointwise(operation)));
        return connect({CUDNN_ATTR_OPERATION_POINTWISE_XDESC, CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                        CUDNN_ATTR_OPERATION_POINTWISE_TDESC},
                       CUDNN_ATTR_OPERATION_POINTWISE_YDESC);
      case kReduction:
        builder.set(CUDNN_ATTR_OPERATION_REDUCTION_DESC, keep(reduction(operation)));
        return connect({CUDNN_ATTR_OPERATION_REDUCTION_XDESC},
                       CUDNN_ATTR_OPERATION_REDUCTION_YDESC);
      case kProduct:
        builder.set(CUDNN_ATTR_OPERATION_MATMUL_DESC, keep(gemm()));
        return connect({CUDNN_ATTR_OPERATION_MATMUL_ADESC, CUDNN_ATTR_OPERATION_MATMUL_BDESC,
                        CUDNN_ATTR_OPERATION_MATMUL_GEMM_M_OVERRIDE_DESC,
                        CUDNN_ATTR_OPERATION_MATMUL_GEMM_N_OVERRIDE_DESC,
                        CUDNN_ATTR_OPERATION_MATMUL_GEMM_K_OVERRIDE_DESC},
                       CUDNN_ATTR_OPERATION_MATMUL_CDESC);
      case kRandom:
        builder.set(CUDNN_ATTR_OPERATION_RNG_DESC, keep(bernoulli(operation)));
        return connect({CUDNN_ATTR_OPERATION_RNG_SEED, CUDNN_ATTR_OPERATION_RNG_OFFSET_DESC},
                       CUDNN_ATTR_OPERATION_RNG_YDESC);
      default:
        return connect({CUDNN_ATTR_OPERATION_RESHAPE_XDESC}, CUDNN_ATTR_OPERATION_RESHAPE_YDESC);
    }
  }

  Descriptor pointwise(const Operation& operation) const {
    const DType result = graph_.node(operation.output).dtype;
    Builder builder(CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
    builder.set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, operation.mode)
        .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE,
             cudnn_type(is_half(result) ? kFloat32 : result));
    if (operation.mode == CUDNN_POINTWISE_GEN_INDEX)
      builder.set(CUDNN_ATTR_POINTWISE_AXIS, Shape{static_cast<int64_t>(operation.setting)});
    return builder.finish();
  }
  static Descriptor reduction(const Operation& operation) {
    return Builder(CUDNN_BACKEND_REDUCTION_DESCRIPTOR)
        .set(CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
        .set(CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, operation.mode)
        .finish();
  }
  static Descriptor gemm() {
    return Builder(CUDNN_BACKEND_MATMUL_DESCRIPTOR)
        .set(CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
        .finish();
  }
  static Descriptor bernoulli(const Operation& operation) {
    return Builder(CUDNN_BACKEND_RNG_DESCRIPTOR)
        .set(CUDNN_ATTR_RNG_DISTRIBUTION, CUDNN_TYPE_RNG_DISTRIBUTION,
             CUDNN_RNG_DISTRIBUTION_BERNOULLI)
        .set(CUDNN_ATTR_RNG_BERNOULLI_DIST_PROBABILITY, CUDNN_TYPE_DOUBLE, operation.setting)
        .finish();
  }

  Gpu& gpu_;
  Graph& graph_;
  std::deque<Descriptor> tensors_, kept_;
  Descriptor whole_;
};

Graph::Value Graph::add(Node node) {
  nodes_.push_back(std::move(node));
  return {std::ssize(nodes_)};
}

Graph::Value Graph::add(Operation operation, const Shape& shape, DType dtype) {
  operation.output = add({dtype, shape, contiguous_strides(shape)});
  return operations_.emplace_back(std::move(operation)).output;
}

Graph::Value Graph::memory(const Tensor& tensor, Value offsets) {
  return add({tensor.dtype(), tensor.shape(), tensor.strides(), offsets, tensor});
}

Graph::Value Graph::number(double value) {
  return add({.shape = {1, 1, 1, 1}, .strides = {1, 1, 1, 1}, .number = static_cast<float>(value)});
}

void Graph::store(Value result, const Tensor& tensor, Value offsets) {
  node(result) = {tensor.dtype(), tensor.shape(), tensor.strides(), offsets, tensor};
}

Graph::Value Graph::apply(cudnnPointwiseMode_t mode, std::initializer_list<Value> arguments) {
  const bool is_truth = mode >= CUDNN_POINTWISE_CMP_EQ && mode <= CUDNN_POINTWISE_LOGICAL_NOT;
  return add({.kind = kPointwise, .mode = mode, .inputs = arguments},
             node(*arguments.begin()).shape, is_truth ? kBool : kFloat32);
}

Graph::Value Graph::coordinate(Value like, int64_t dim) {
  return add({kPointwise, CUDNN_POINTWISE_GEN_INDEX, static_cast<double>(dim), {like}},
             node(like).shape, kInt32);
}

Graph::Value Graph::reduce_rows(cudnnReduceTensorOp_t reduction, Value x) {
  return add({.kind = kReduction, .mode = reduction, .inputs = {x}}, node(x).shape.with(3, 1));
}

Graph::Value Graph::gemm(Value a, Value b, const Extents& extents) {
  return add({.kind = kProduct, .inputs = {a, b, extents.rows, extents.columns, extents.k}},
             node(a).shape.with(3, node(b).shape[3]));
}

Graph::Value Graph::transposed(Value x, DType dtype) {
  Node swapped{dtype, node(x).shape, node(x).strides, node(x).offsets};
  std::swap(swapped.shape[2], swapped.shape[3]);
  std::swap(swapped.strides[2], swapped.strides[3]);
  operations_.push_back({.kind = kReshape, .inputs = {x}, .output = add(std::move(swapped))});
  return operations_.back().output;
}

Graph::Value Graph::bernoulli(const Shape& shape, double share, Value seed, Value offset) {
  return add({.kind = kRandom, .setting = share, .inputs = {seed, offset}}, shape);
}

std::vector<int64_t> Graph::description() const {
  std::vector<int64_t> words;
  for (const Node& node : nodes_) {
    words.insert(words.end(), {static_cast<int64_t>(node.dtype), node.offsets.id,
                               static_cast<int64_t>(node.memory.defined())});
    words.insert(words.end(), node.shape.begin(), node.shape.end());
    words.insert(words.end(), node.strides.begin(), node.strides.end());
  }
  for (const Operation& operation : operations_) {
    words.insert(words.end(), {operation.kind, operation.mode,
                               std::bit_cast<int64_t>(operation.setting), operation.output.id});
    for (const Value input : operation.inputs) words.push_back(input.id);
  }
  return words;
}

const Plan& Graph::plan(Gpu& gpu) {
  auto& plans = gpu.state<Plans>().by_description;
  std::vector<int64_t> key = description();
  auto found = plans.find(key);
  if (found == plans.end())
    found = plans.emplace(std::move(key), Descriptors(gpu, *this).plan()).first;
  return found->second;
}

void Graph::run(Gpu& gpu) {
  std::vector<int64_t> ids;
  std::vector<void*> addresses;
  for (int64_t id = 1; id <= std::ssize(nodes_); ++id) {
    Node& given = node({id});
    if (!given.number && !given.memory.defined()) continue;
    ids.push_back(id);
    addresses.push_back(given.number ? &*given.number : given.memory.data());
  }
  plan(gpu).run(gpu, ids, addresses);
}

}  // namespace mezzo::cuda::cudnn
