#pragma once

#include <deque>

#include "mezzo/cuda/cudnn/descriptor.h"

namespace mezzo::cuda::cudnn {

/// Describes several operations that cuDNN is to run as one. Describing is cheap and makes no
/// descriptor, so each call describes itself afresh, and finds its plan by that description.
class Graph {
 public:
  /// A tensor of the graph. The default is none.
  struct Value {
    int64_t id = 0;
  };
  /// Where sequences are uneven: the rows, columns and K of each GEMM in a batch.
  struct Extents {
    Value rows, columns, k;
  };

  /// A tensor in memory, which the graph keeps alive. With `offsets`, which count elements, they
  /// say where each entry of the batch begins.
  Value memory(const Tensor& tensor, Value offsets);
  Value memory(const Tensor& tensor) { return memory(tensor, {}); }
  Value number(double value);
  /// Makes a result land in `tensor`, of its shape.
  void store(Value result, const Tensor& tensor, Value offsets);
  void store(Value result, const Tensor& tensor) { store(result, tensor, {}); }

  void round(Value result, DType dtype) { node(result).dtype = dtype; }

  /// The result has the shape of the first argument, and is float32 unless it is a truth value.
  Value apply(cudnnPointwiseMode_t mode, std::initializer_list<Value> arguments);
  Value coordinate(Value like, int64_t dim);
  Value reduce_rows(cudnnReduceTensorOp_t reduction, Value x);
  Value gemm(Value a, Value b, const Extents& extents);
  Value transposed(Value x, DType dtype);
  /// Ones with probability `share`, else zeros. `seed` and `offset` are int64 in memory.
  Value bernoulli(const Shape& shape, double share, Value seed, Value offset);

  /// Raises Unsupported if cuDNN has no kernel for the graph. It touches no tensor's memory.
  const Plan& plan(Gpu& gpu);
  void run(Gpu& gpu);

 private:
  struct Node {
    DType dtype = kFloat32;
    Shape shape, strides;
    Value offsets;
    /// With neither, it is never stored.
    Tensor memory;
    std::optional<float> number;
  };
  struct Operation {
    cudnnBackendDescriptorType_t kind;
    /// A mode and a dimension, or a probability, as `kind` needs.
    int mode = 0;
    double setting = 0;
    std::vector<Value> inputs;
    Value output;
  };
  class Descriptors;

  Node& node(Value value) { return nodes_.at(value.id - 1); }
  Value add(Node node);
  Value add(Operation operation, const Shape& shape, DType dtype = kFloat32);
  std::vector<int64_t> description() const;

  std::deque<Node> nodes_;
  std::vector<Operation> operations_;
};

}  // namespace mezzo::cuda::cudnn
