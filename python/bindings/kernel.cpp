#include "mezzo/ops/kernel.h"

#include "mezzo/python/bindings/bindings.h"

namespace mezzo::python {
namespace {

/// `entry` is the address of a function that takes the arguments as 8-byte words.
HostKernel<false> compiled_for_cpu(uintptr_t entry) {
  HostKernel<false> kernel;
  if (entry == 0) return kernel;
  kernel.call = [entry](std::span<const prim::KernelArgument> arguments, void* /*stream*/) {
    std::vector<int64_t> words;
    for (const auto& [value, is_written] : arguments) {
      words.push_back(value.tensor.defined() ? reinterpret_cast<int64_t>(value.tensor.data())
                                             : value.scalar.bits());
    }
    reinterpret_cast<void (*)(const int64_t*)>(entry)(words.data());
  };
  return kernel;
}

const Binding kKernelBinding([](Scopes& scopes) {
  using Given = std::vector<std::pair<std::optional<Operand>, bool>>;
  py::class_<Kernel>(scopes.root, "Kernel")
      .def(py::init([](std::string_view name, std::string cuda, uintptr_t cpu_entry) {
        return Kernel(name, {.cuda = std::move(cuda), .cpu = compiled_for_cpu(cpu_entry)});
      }))
      .def("run", [](const Kernel& kernel, const Shape& blocks, const Shape& threads,
                     int64_t shared_bytes, const Given& given) {
        std::vector<prim::KernelArgument> arguments;
        for (const auto& [value, is_written] : given)
          arguments.push_back({value.value_or(Tensor()), is_written});
        kernel.run({blocks, threads, shared_bytes}, std::move(arguments));
      });
});

}  // namespace
}  // namespace mezzo::python
