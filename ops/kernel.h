#pragma once

#include "mezzo/core/primitives/custom_kernel.h"
#include "mezzo/ops/op.h"

/// A user's own kernels. They run as Mezzo's do: on the current stream, inside captured steps, and
/// under their names in a profile. See docs/cpp.md.
namespace mezzo {

/// How CUDA source is launched. The grid and the block have up to three dimensions.
struct Launch {
  Shape blocks = 1, threads = 256;
  /// Dynamic shared memory.
  int64_t shared_bytes = 0;

  /// At least `count` threads, in one dimension.
  static Launch over(int64_t count, int64_t threads = 256) {
    return {ceil_div(count, std::max<int64_t>(threads, 1)), threads};
  }
};

/// Marks a tensor that a kernel writes. It gets any other as a pointer to constant elements.
inline prim::KernelArgument written(const Tensor& x) { return {x, true}; }

namespace detail {

template <class Parameter>
std::remove_cvref_t<Parameter> kernel_parameter(const prim::KernelArgument& given,
                                                size_t position) {
  using Plain = std::remove_cvref_t<Parameter>;
  const Operand& value = given.value;
  if constexpr (std::is_arithmetic_v<Plain>) {
    MEZZO_CHECK(!value.is_tensor() &&
                    (std::is_floating_point_v<Plain> || !is_floating(value.scalar.dtype())),
                "argument ", position, " must be ",
                std::is_integral_v<Plain> ? "an integer" : "a number");
    return value.scalar.to<Plain>();
  } else {
    MEZZO_CHECK(value.is_tensor(), "argument ", position, " must be a tensor");
    if constexpr (std::is_pointer_v<Plain>) {
      using Element = std::remove_pointer_t<Plain>;
      if (!value.tensor.defined()) return nullptr;
      MEZZO_CHECK(std::is_const_v<Element> || given.is_written, "argument ", position,
                  " is no pointer to constant elements, so pass it as written(tensor)");
      MEZZO_CHECK(can_view_as<std::remove_const_t<Element>>(value.tensor.dtype()), "argument ",
                  position, " is of ", value.tensor.dtype(), ", but its parameter is not");
      return value.tensor.data<Element>();
    } else {
      return value.tensor;
    }
  }
}

/// Calls `function` with `leading`, and then with a kernel's arguments as `Parameters`.
template <class... Parameters>
void call_kernel(const auto& function, std::span<const prim::KernelArgument> given,
                 auto... leading) {
  MEZZO_CHECK(given.size() == sizeof...(Parameters), "it takes ", sizeof...(Parameters),
              " arguments, but got ", given.size());
  [&]<size_t... kAt>(std::index_sequence<kAt...> /*positions*/) {
    function(leading..., kernel_parameter<Parameters>(given[kAt], kAt)...);
  }(std::index_sequence_for<Parameters...>());
}

template <class... Parameters>
prim::KernelCode::HostFunction on_cpu(std::function<void(Parameters...)> function) {
  return [function](auto given, void* /*stream*/) { call_kernel<Parameters...>(function, given); };
}
template <class Stream, class... Parameters>
prim::KernelCode::HostFunction on_gpu(std::function<void(Stream, Parameters...)> function) {
  return [function](auto given, void* stream) {
    call_kernel<Parameters...>(function, given, static_cast<Stream>(stream));
  };
}

}  // namespace detail

/// A function whose parameters are pointers, numbers, or `const Tensor&` for any dtype. With
/// `kOnGpu`, a `cudaStream_t` comes before them.
template <bool kOnGpu>
struct HostKernel {
  HostKernel() = default;
  template <class Function>
    requires requires(Function function) { std::function{function}; }
  HostKernel(Function function) {
    if constexpr (kOnGpu) {
      call = detail::on_gpu(std::function{std::move(function)});
    } else {
      call = detail::on_cpu(std::function{std::move(function)});
    }
  }

  prim::KernelCode::HostFunction call;
};

/// Any of these may be left out. All must touch no memory but their arguments'.
struct KernelForms {
  /// Source with a `__global__` function of the kernel's name, which is compiled for each set of
  /// dtypes at its first call.
  std::string cuda;
  /// In place of `cuda`: queues kernels that nvcc has compiled. A replay repeats what it queued,
  /// without calling it.
  HostKernel<true> cuda_launcher;
  HostKernel<false> cpu;
};

/// Make each kernel once, and keep it: a captured step knows it by its identity.
class Kernel {
 public:
  Kernel(std::string_view name, KernelForms forms);

  /// Each argument is a tensor, `written(tensor)` or a number. The kernel sees all tensors
  /// contiguous, and an undefined one as null.
  template <class... Arguments>
  void operator()(const Launch& launch, const Arguments&... arguments) const {
    run(launch, {prim::KernelArgument{arguments}...});
  }
  void run(const Launch& launch, std::vector<prim::KernelArgument> arguments) const;

 private:
  std::shared_ptr<const prim::KernelCode> code_;
};

}  // namespace mezzo
