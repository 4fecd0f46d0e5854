#include "mezzo/ops/creation.h"

#include "mezzo/ops/convert.h"
#include "mezzo/ops/random.h"
#include "mezzo/ops/sampling.h"
#include "mezzo/python/bindings/factory.h"

namespace mezzo::python {
namespace {

using Initialise = const Tensor& (*)(const Tensor&);

/// Adds `name_like`, and `name` too if `sized`.
void bind_filled(Scopes& scopes, const std::string& name, Initialise initialise, bool sized) {
  bind_factory(
      scopes, (name + "_like").c_str(),
      [=](const Tensor& model, OptionalFormat format, OptionalDType dtype, OptionalDevice device,
          bool grad) {
        return Tensor(initialise(blank_like(model, format, dtype, device)).requires_grad_(grad));
      },
      "input"_a, py::kw_only(), "memory_format"_a = py::none());
  if (!sized) return;
  bind_factory(
      scopes, name.c_str(),
      [=](const py::args& sizes, const std::optional<Shape>& size, OptionalDType dtype,
          OptionalDevice device, bool grad) {
        return Tensor(initialise(empty(size ? *size : shape_of(sizes),
                                       dtype.value_or(default_dtype()), device.value_or(kCPU)))
                          .requires_grad_(grad));
      },
      "size"_a = py::none());
}

void bind_constants(Scopes& scopes) {
  bind_filled(scopes, "empty", [](const Tensor& x) -> const Tensor& { return x; }, true);
  bind_filled(scopes, "zeros", [](const Tensor& x) -> const Tensor& { return fill_(x, 0); }, true);
  bind_filled(scopes, "ones", [](const Tensor& x) -> const Tensor& { return fill_(x, 1); }, true);
  bind_factory(
      scopes, "full",
      [](const Shape& size, Scalar value, OptionalDType dtype, OptionalDevice device, bool grad) {
        return Tensor(full(size, value, dtype.value_or(value.dtype()), device.value_or(kCPU))
                          .requires_grad_(grad));
      },
      "size"_a, "fill_value"_a, py::kw_only());
  bind_factory(
      scopes, "full_like",
      [](const Tensor& model, Scalar value, OptionalFormat format, OptionalDType dtype,
         OptionalDevice device, bool grad) {
        return Tensor(fill_(blank_like(model, format, dtype, device), value).requires_grad_(grad));
      },
      "input"_a, "fill_value"_a, py::kw_only(), "memory_format"_a = py::none());
  bind_factory(
      scopes, "arange",
      [](std::optional<Scalar> start, std::optional<Scalar> end, Scalar step, OptionalDType dtype,
         OptionalDevice device, bool grad) {
        if (!start && !end) throw py::type_error("arange: the end must be given");
        return Tensor(arange(end ? start.value_or(0) : 0, end ? *end : *start, step, dtype,
                             device.value_or(kCPU))
                          .requires_grad_(grad));
      },
      "start"_a = py::none(), "end"_a = py::none(), "step"_a = 1, py::kw_only());
  bind_factory(
      scopes, "linspace",
      [](double start, double end, int64_t steps, OptionalDType dtype, OptionalDevice device,
         bool grad) {
        return Tensor(
            linspace(start, end, steps, dtype.value_or(default_dtype()), device.value_or(kCPU))
                .requires_grad_(grad));
      },
      "start"_a, "end"_a, "steps"_a, py::kw_only());
  bind_factory(
      scopes, "eye",
      [](int64_t n, std::optional<int64_t> m, OptionalDType dtype, OptionalDevice device,
         bool grad) {
        return Tensor(eye(n, m.value_or(n), dtype.value_or(default_dtype()), device.value_or(kCPU))
                          .requires_grad_(grad));
      },
      "n"_a, "m"_a = py::none(), py::kw_only());
}

void bind_random(Scopes& scopes) {
  const auto generator = "generator"_a = py::none();
  using Draw = const Tensor& (*)(const Tensor&, double, double, const OptionalGenerator&);
  for (const auto& [name, draw] :
       {std::pair<const char*, Draw>("rand", &uniform_), {"randn", &normal_}}) {
    bind_factory(
        scopes, name,
        [draw = draw](const py::args& sizes, const std::optional<Shape>& size,
                      const OptionalGenerator& source, OptionalDType dtype, OptionalDevice device,
                      bool grad) {
          const Tensor blank = empty(size ? *size : shape_of(sizes),
                                     dtype.value_or(default_dtype()), device.value_or(kCPU));
          return Tensor(draw(blank, 0, 1, source).requires_grad_(grad));
        },
        "size"_a = py::none(), generator);
  }
  bind_filled(scopes, "rand", [](const Tensor& x) -> const Tensor& { return uniform_(x); }, false);
  bind_filled(scopes, "randn", [](const Tensor& x) -> const Tensor& { return normal_(x); }, false);

  static constexpr auto kRandint = [](int64_t low, int64_t high, const Shape& size,
                                      const OptionalGenerator& source, OptionalDType dtype,
                                      OptionalDevice device, bool grad) {
    return Tensor(
        random_(empty(size, dtype.value_or(kInt64), device.value_or(kCPU)), low, high, source)
            .requires_grad_(grad));
  };
  bind_factory(scopes, "randint", kRandint, "low"_a, "high"_a, "size"_a, py::kw_only(), generator);
  bind_factory(
      scopes, "randint",
      [](int64_t high, const Shape& size, const OptionalGenerator& source, OptionalDType dtype,
         OptionalDevice device,
         bool grad) { return kRandint(0, high, size, source, dtype, device, grad); },
      "high"_a, "size"_a, py::kw_only(), generator);

  scopes.method("uniform_", &uniform_, "a"_a = 0.0, "b"_a = 1.0, py::kw_only(), generator);
  scopes.method("normal_", &normal_, "mean"_a = 0.0, "std"_a = 1.0, py::kw_only(), generator);
  scopes.method("exponential_", &exponential_, "lambd"_a = 1.0, py::kw_only(), generator);
  scopes.method("bernoulli_", &bernoulli_, "p"_a = 0.5, py::kw_only(), generator);
  scopes.method(
      "random_",
      [](const Tensor& x, int64_t first, std::optional<int64_t> to,
         const OptionalGenerator& source) {
        return random_(x, to ? first : 0, to.value_or(first), source);
      },
      "start"_a, "to"_a = py::none(), py::kw_only(), generator);
  scopes.function_and_method(
      "bernoulli",
      [](const Tensor& x, std::optional<double> p, const OptionalGenerator& source) {
        return Tensor(bernoulli_(empty_like(x), p ? Operand(*p) : Operand(x), source));
      },
      "p"_a = py::none(), py::kw_only(), generator);
  scopes.function_and_method("multinomial", &multinomial, "num_samples"_a, "replacement"_a = false,
                             py::kw_only(), generator);
  bind_factory(
      scopes, "randperm",
      [](int64_t n, const OptionalGenerator& source, OptionalDType dtype, OptionalDevice device,
         bool grad) {
        return Tensor(randperm(n, dtype.value_or(kInt64), device.value_or(kCPU), source)
                          .requires_grad_(grad));
      },
      "n"_a, py::kw_only(), generator);
}

const Binding kCreationBinding([](Scopes& scopes) {
  bind_constants(scopes);
  bind_random(scopes);
});

}  // namespace
}  // namespace mezzo::python
