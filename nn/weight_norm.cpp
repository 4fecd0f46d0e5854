#include "mezzo/nn/weight_norm.h"

#include "mezzo/amp/autocast.h"
#include "mezzo/autograd/grad_mode.h"
#include "mezzo/ops/arithmetic.h"
#include "mezzo/ops/math.h"
#include "mezzo/ops/products.h"
#include "mezzo/ops/random.h"
#include "mezzo/ops/statistics.h"
#include "mezzo/ops/view.h"

namespace mezzo::nn {
namespace {

Tensor weight_as_matrix(const Tensor& weight, int64_t dim) {
  const Tensor moved = movedim(weight, {dim}, {0});
  return reshape_for_reading(moved, {moved.size(0), moved.shape().with(0, 1).numel()});
}

Tensor unit_vector(const Tensor& x, double eps) { return x / maximum(vector_norm(x), eps); }

}  // namespace

Tensor norm_except_dim(const Tensor& x, double order, int64_t dim) {
  if (dim == -1) return vector_norm(x, order);
  const int kept = wrap_dim("norm_except_dim", dim, x.dim());
  Shape others;
  for (int d = 0; d < x.dim(); ++d) {
    if (d != kept) others.push_back(d);
  }
  return others.empty() ? abs(x) : vector_norm(x, order, others, /*keepdim=*/true);
}

Tensor weight_norm(const Tensor& direction, const Tensor& magnitude, int64_t dim) {
  return direction * (magnitude / norm_except_dim(direction, 2, dim));
}

SingularVectors SingularVectors::for_weight(const Tensor& weight, int64_t dim, double eps) {
  const Shape shape = weight_as_matrix(weight.detach(), dim).shape();
  const auto draw = [&](int64_t size) {
    return unit_vector(randn({size}, weight.dtype(), weight.device()), eps).to(weight.dtype());
  };
  return {draw(shape[0]), draw(shape[1]), dim, eps};
}

void SingularVectors::improve(const Tensor& weight, int64_t iterations, bool left_first) const {
  const NoGradGuard no_grad;
  const amp::Autocast exact{amp::Policy(kFloat32)};
  const Tensor matrix = weight_as_matrix(weight, dim);
  for (int64_t half = 0; half < 2 * iterations; ++half) {
    if ((half % 2 == 0) == left_first) {
      left.copy_(unit_vector(mv(matrix, right), eps));
    } else {
      right.copy_(unit_vector(mv(matrix.transpose(0, 1), left), eps));
    }
  }
}

Tensor SingularVectors::normalize(const Tensor& weight) const {
  const amp::Autocast exact{amp::Policy(kFloat32)};
  // Copies, since another call may improve the vectors before this one's backward pass.
  return weight / dot(left.clone(), mv(weight_as_matrix(weight, dim), right.clone()));
}

}  // namespace mezzo::nn
