#include "mezzo/ops/convert.h"

#include "mezzo/python/bindings/factory.h"

namespace mezzo::python {
namespace {

/// Python cannot see the stored layout, so a tensor that is nominally in `format` stays as it is.
Tensor in_format(const Tensor& x, MemoryFormat format) {
  return is_contiguous(x, format) ? x : contiguous(x, format);
}

Tensor converted(const Tensor& x, OptionalDevice device, OptionalDType dtype, bool /*non_blocking*/,
                 bool copy, OptionalFormat format) {
  Tensor result = to(to(x, device.value_or(x.device())), dtype.value_or(x.dtype()));
  if (format && format != MemoryFormat::kPreserve) result = in_format(result, *format);
  return copy && result.is(x) ? clone(x) : result;
}

const Binding kConvertBinding([](Scopes& scopes) {
  const auto non_blocking = "non_blocking"_a = false, copy = "copy"_a = false,
             format = "memory_format"_a = py::none();
  scopes.method(
      "to",
      [](const Tensor& x, DType dtype, bool async, bool fresh, OptionalFormat order) {
        return converted(x, {}, dtype, async, fresh, order);
      },
      "dtype"_a, non_blocking, copy, py::kw_only(), format);
  scopes.method("to", &converted, "device"_a = py::none(), "dtype"_a = py::none(), non_blocking,
                copy, py::kw_only(), format);
  scopes.method(
      "to",
      [](const Tensor& x, const Tensor& other, bool async, bool fresh, OptionalFormat order) {
        return converted(x, other.device(), other.dtype(), async, fresh, order);
      },
      "other"_a, non_blocking, copy, py::kw_only(), format);
  for (const auto& [name, dtype] : {std::pair("double", kFloat64),
                                    {"float", kFloat32},
                                    {"half", kFloat16},
                                    {"bfloat16", kBFloat16},
                                    {"long", kInt64},
                                    {"int", kInt32},
                                    {"short", kInt16},
                                    {"char", kInt8},
                                    {"byte", kUInt8},
                                    {"bool", kBool}}) {
    scopes.method(
        name,
        [dtype = dtype](const Tensor& x, OptionalFormat order) {
          return converted(x, {}, dtype, false, false, order);
        },
        format);
  }
  scopes.method("cpu", +[](const Tensor& x) { return to(x, kCPU); });
  scopes.method(
      "cuda",
      [](const Tensor& x, OptionalDevice device, bool /*non_blocking*/) {
        return to(x, device.value_or(x.device().is_cuda() ? x.device() : Device::parse("cuda")));
      },
      "device"_a = py::none(), non_blocking);
  scopes.method(
      "type_as",
      [](const Tensor& x, const Tensor& other) { return to(to(x, other.device()), other.dtype()); },
      "other"_a);
  scopes.method(
      "contiguous",
      [](const Tensor& x, OptionalFormat order) {
        return in_format(x, order.value_or(MemoryFormat::kContiguous));
      },
      format);
  scopes.function_and_method(
      "clone",
      [](const Tensor& x, OptionalFormat order) {
        return clone(x, order.value_or(MemoryFormat::kPreserve));
      },
      py::kw_only(), format);
  scopes.method(
      "copy_",
      [](const Tensor& x, const Tensor& source, bool /*non_blocking*/) { return copy_(x, source); },
      "src"_a, non_blocking);
  scopes.method(
      "fill_",
      [](const Tensor& x, const Operand& value) {
        return value.is_tensor() ? copy_(x, value.tensor) : fill_(x, value.scalar);
      },
      "value"_a);
  scopes.method("zero_", +[](const Tensor& x) { return fill_(x, 0); });
});

}  // namespace
}  // namespace mezzo::python
