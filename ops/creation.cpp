#include "mezzo/ops/creation.h"

#include <cmath>

#include "mezzo/core/copy.h"
#include "mezzo/core/map.h"

namespace mezzo {

Tensor full(const Shape& shape, Scalar value, DType dtype, Device device) {
  return filled(shape, value, dtype, device);
}
Tensor zeros(const Shape& shape, DType dtype, Device device) {
  return full(shape, 0, dtype, device);
}
Tensor ones(const Shape& shape, DType dtype, Device device) {
  return full(shape, 1, dtype, device);
}

Tensor full_like(const Tensor& model, Scalar value, std::optional<DType> dtype) {
  Tensor result = empty_like(model, dtype);
  fill(result, value);
  return result;
}
Tensor zeros_like(const Tensor& model, std::optional<DType> dtype) {
  return full_like(model, 0, dtype);
}
Tensor ones_like(const Tensor& model, std::optional<DType> dtype) {
  return full_like(model, 1, dtype);
}

Tensor arange(Scalar start, Scalar end, Scalar step, std::optional<DType> dtype, Device device) {
  if (dtype == kInt64) {
    // As in PyTorch, which drops the fractions of the bounds and the step for this dtype alone.
    for (Scalar* number : {&start, &end, &step}) *number = number->to<int64_t>();
  }
  const bool real =
      is_floating(start.dtype()) || is_floating(end.dtype()) || is_floating(step.dtype());
  const auto first = start.to<long double>(), last = end.to<long double>();
  const long double count = real ? std::ceil(static_cast<double>(last - first) / step.to<double>())
                                 : std::ceil((last - first) / step.to<long double>());
  MEZZO_CHECK((last - first) * step.to<double>() >= 0 && count >= 0 && count < 0x1p62L,
              "arange: a step of ", step.to<double>(), " does not lead from ", first, " to ", last);
  Tensor result =
      empty({static_cast<int64_t>(count)}, dtype.value_or(real ? default_dtype() : kInt64), device);
  Formula values = formula([](Expr i, Expr origin, Expr stride) { return origin + i * stride; },
                           Operand::coordinate(0), start, step);
  values.compute = real ? kFloat64 : kInt64;
  store(result, std::move(values));
  return result;
}

Tensor linspace(double start, double end, int64_t count, DType dtype, Device device) {
  Tensor result = empty({count}, dtype, device);
  if (!is_floating(dtype)) {
    for (double* bound : {&start, &end}) *bound = std::trunc(*bound);
  }
  // Measured from the nearer end, so that both ends are exact.
  const auto point = [](Expr i, Expr first, Expr last, Expr gaps) {
    const Expr step = (last - first) / gaps;
    return where(2 * i <= gaps, first + i * step, last - (gaps - i) * step);
  };
  Formula values =
      formula(point, Operand::coordinate(0), start, end, std::max<int64_t>(count - 1, 1));
  values.compute = kFloat64;
  store(result, std::move(values));
  return result;
}

Tensor eye(int64_t rows, int64_t columns, DType dtype, Device device) {
  Tensor result = empty({rows, columns}, dtype, device);
  store(result, formula([](Expr row, Expr column) { return row == column; }, Operand::coordinate(0),
                        Operand::coordinate(1)));
  return result;
}

}  // namespace mezzo
