#include "mezzo/cuda/primitives.h"

namespace mezzo::cuda {
namespace {

/// The type in which the kernel gets an argument. Real numbers are floats unless a tensor is
/// float64, so that a template can take them as its element type.
std::string parameter_type(const prim::KernelArgument& argument, bool has_doubles) {
  const Operand& value = argument.value;
  if (value.is_tensor()) {
    if (!value.tensor.defined()) return "decltype(nullptr)";
    return concat(argument.is_written ? "" : "const ", "mezzo_user::", value.tensor.dtype(), "_t*");
  }
  if (is_floating(value.scalar.dtype())) return has_doubles ? "double" : "float";
  return value.scalar.dtype() == kBool ? "bool" : "int64_t";
}

std::vector<std::string> parameter_types(const prim::CustomKernel& kernel) {
  const bool has_doubles = std::ranges::any_of(kernel.arguments, [](const auto& argument) {
    return argument.value.tensor.defined() && argument.value.tensor.dtype() == kFloat64;
  });
  std::vector<std::string> types;
  types.reserve(kernel.arguments.size());
  for (const prim::KernelArgument& argument : kernel.arguments)
    types.push_back(parameter_type(argument, has_doubles));
  return types;
}

/// The user's kernel becomes a device function, which a kernel of the usual form calls. The
/// compiler thereby checks the arguments against its parameters, and deduces a template's.
KernelSource wrapped(const prim::KernelCode& code, const std::vector<std::string>& types) {
  std::string arguments;
  for (size_t i = 0; i < types.size(); ++i)
    arguments += concat(i > 0 ? ", " : "", "mezzo_user::as<", types[i], ">(words.at[", i, "])");
  const std::string entry = concat(code.name, "_kernel"),
                    words = concat("mezzo_user::Words<", types.size(), '>'),
                    relay = concat("__device__ __forceinline__ void mezzo_relay(const ", words,
                                   "& words)");
  // The real kernel comes first, as NVRTC cannot give `__global__` its meaning back.
  return {
      concat(include("custom_kernel.cuh"), relay, ";\nnamespace mezzo_user {\n__global__ void ",
             entry, '(', words, " words) { mezzo_relay(words); }\n}\n",
             "#undef __global__\n#define __global__ __device__ __forceinline__\n",
             "#undef __launch_bounds__\n#define __launch_bounds__(...)\n#line 1 \"", code.name,
             "\"\n", code.cuda_source, '\n', relay, " { ::", code.name, '(', arguments, "); }\n"),
      "mezzo_user::" + entry};
}

}  // namespace

void run(Launcher& gpu, const prim::CustomKernel& kernel) {
  const std::vector<std::string> types = parameter_types(kernel);
  KernelKey key(kernel.kName, kernel.code->id);
  for (const std::string& type : types) key.add_text(type).add(',');
  Arguments words;
  for (const auto& [value, is_written] : kernel.arguments)
    value.is_tensor() ? words.add(value.tensor) : words.add(value.scalar.bits());
  const Shape &blocks = kernel.blocks, &threads = kernel.threads;
  gpu.launch(
      key, [&] { return wrapped(*kernel.code, types); },
      {.blocks = blocks.numel() == 0 ? 0 : blocks[0],
       .threads = static_cast<int>(threads[0]),
       .layers = blocks[1],
       .shared_bytes = kernel.shared_bytes,
       .blocks_z = static_cast<int>(blocks[2]),
       .threads_y = static_cast<int>(threads[1]),
       .threads_z = static_cast<int>(threads[2]),
       .waits = false},
      words);
}

void run(Gpu& gpu, const prim::CustomKernel& kernel) {
  if (!kernel.code->on_gpu) return run(static_cast<Launcher&>(gpu), kernel);
  kernel.code->on_gpu(kernel.arguments, gpu.stream().get());
}

}  // namespace mezzo::cuda
