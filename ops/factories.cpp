#include "mezzo/ops/factories.h"

#include "mezzo/core/backend.h"
#include "mezzo/core/pinned.h"
#include "mezzo/core/recorder.h"
#include "mezzo/ops/convert.h"
#include "mezzo/ops/sampling.h"

namespace mezzo {

using detail::finish_new;

TensorOptions completed_by(const TensorOptions& options, const Tensor& model) {
  return options.dtype(options.dtype_or(model.dtype())).device(options.device_or(model.device()));
}

Tensor pin_memory(const Tensor& x) {
  MEZZO_CHECK(x.device().is_cpu(), "pin_memory: only a CPU tensor can be pinned, not ",
              describe(x));
  return is_pinned(x) ? x : copy_(empty_pinned_like(x), x);
}

Tensor detail::finish_new(const Tensor& made, const TensorOptions& options) {
  Tensor result = made.to(options);
  if (options.pinned_memory()) result = pin_memory(result);
  if (options.requires_grad()) result.requires_grad_();
  return result;
}

Tensor detail::blank_like(const Tensor& model, const TensorOptions& options) {
  return empty_in_format(model, MemoryFormat::kPreserve, options.dtype_or(model.dtype()),
                         options.device_or(model.device()));
}

Tensor detail::borrow(void* data, const Layout& layout, std::function<void(void*)> deleter,
                      const TensorOptions& options) {
  const DType dtype = options.dtype();
  const auto is_negative = [](int64_t number) { return number < 0; };
  MEZZO_CHECK(layout.shape.size() == layout.strides.size() &&
                  std::ranges::none_of(layout.shape, is_negative) &&
                  std::ranges::none_of(layout.strides, is_negative),
              "from_blob: shape ", layout.shape, " and strides ", layout.strides,
              " must be equally long, and not negative");
  const int64_t bytes = layout.shape.contains(0) ? 0 : (layout.span() + 1) * size_of(dtype);
  MEZZO_CHECK(data != nullptr || bytes == 0, "from_blob: the pointer is null");
  MEZZO_CHECK(reinterpret_cast<uintptr_t>(data) % size_of(dtype) == 0,
              "from_blob: the pointer is misaligned for ", dtype);
  forbid_skipping("borrows memory");
  // The caller may reuse the memory at once, so work that is still running has to end first.
  const auto release = [&owner = backend(options.device()), deleter = std::move(deleter)](void* p) {
    owner.drain();
    if (deleter) deleter(p);
  };
  const auto storage = std::make_shared<Storage>(options.device(), bytes, data,
                                                 std::shared_ptr<void>(data, release));
  storage->expose();
  return Tensor(storage, dtype, layout).requires_grad_(options.requires_grad());
}

Literal::Literal(std::initializer_list<Literal> parts) {
  if (parts.size() > 0) shape_ = parts.begin()->shape_;
  for (const Literal& part : parts) {
    MEZZO_CHECK_AS(ValueError, part.shape_ == shape_, "tensor: a list holds parts of shapes ",
                   shape_, " and ", part.shape_);
    values_.insert(values_.end(), part.values_.begin(), part.values_.end());
  }
  shape_.insert(0, std::ssize(parts));
}

Tensor tensor(const Literal& literal, const TensorOptions& options) {
  DType widest = literal.values_.empty() ? kFloat32 : kBool;
  for (const Scalar value : literal.values_) widest = promote_types(widest, value.dtype());
  const auto made_of = [&]<class Number>(Number /*type*/) {
    std::vector<Number> numbers;
    numbers.reserve(literal.values_.size());
    for (const Scalar value : literal.values_) numbers.push_back(value.to<Number>());
    return from_host(std::as_bytes(std::span(numbers)), literal.shape_, dtype_of<Number>(), kCPU);
  };
  const Tensor exact = is_floating(widest) ? made_of(double{}) : made_of(int64_t{});
  return finish_new(cast(exact, options.dtype_or(widest)), options);
}

Tensor scalar_tensor(Scalar value, const TensorOptions& options) {
  return full({}, value, options);
}

Tensor empty(const Shape& shape, const TensorOptions& options) {
  return finish_new(empty(shape, options.dtype(), options.device()), options);
}
Tensor full(const Shape& shape, Scalar value, const TensorOptions& options) {
  return finish_new(full(shape, value, options.dtype(), options.device()), options);
}
Tensor zeros(const Shape& shape, const TensorOptions& options) { return full(shape, 0, options); }
Tensor ones(const Shape& shape, const TensorOptions& options) { return full(shape, 1, options); }
Tensor arange(Scalar end, const TensorOptions& options) { return arange(0, end, 1, options); }
Tensor arange(Scalar start, Scalar end, const TensorOptions& options) {
  return arange(start, end, 1, options);
}
Tensor linspace(double start, double end, int64_t count, const TensorOptions& options) {
  return finish_new(linspace(start, end, count, options.dtype(), options.device()), options);
}
Tensor eye(int64_t size, const TensorOptions& options) { return eye(size, size, options); }
Tensor eye(int64_t rows, int64_t columns, const TensorOptions& options) {
  return finish_new(eye(rows, columns, options.dtype(), options.device()), options);
}

Tensor rand(const Shape& shape, const TensorOptions& options) {
  return finish_new(rand(shape, options.dtype(), options.device()), options);
}
Tensor randn(const Shape& shape, const TensorOptions& options) {
  return normal(0, 1, shape, options);
}
Tensor normal(double mean, double deviation, const Shape& shape, const TensorOptions& options) {
  return finish_new(normal_(empty(shape, options.dtype(), options.device()), mean, deviation),
                    options);
}
Tensor randint(int64_t high, const Shape& shape, const TensorOptions& options) {
  return randint(0, high, shape, options);
}
Tensor randint(int64_t low, int64_t high, const Shape& shape, const TensorOptions& options) {
  return finish_new(randint(low, high, shape, options.dtype_or(kInt64), options.device()), options);
}
Tensor randperm(int64_t count, const TensorOptions& options) {
  return finish_new(randperm(count, options.dtype_or(kInt64), options.device()), options);
}

Tensor rand_like(const Tensor& model, const TensorOptions& options) {
  return finish_new(uniform_(detail::blank_like(model, options)), options);
}
Tensor randn_like(const Tensor& model, const TensorOptions& options) {
  return finish_new(normal_(detail::blank_like(model, options)), options);
}
Tensor randint_like(const Tensor& model, int64_t low, int64_t high, const TensorOptions& options) {
  return finish_new(random_(detail::blank_like(model, options), low, high), options);
}
Tensor randint_like(const Tensor& model, int64_t high, const TensorOptions& options) {
  return randint_like(model, 0, high, options);
}
Tensor bernoulli(const Tensor& x, std::optional<double> p) {
  return bernoulli_(empty_like(x), p ? Operand(*p) : Operand(x));
}

}  // namespace mezzo
