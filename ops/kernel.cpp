#include "mezzo/ops/kernel.h"

#include <mutex>
#include <set>

#include "mezzo/autograd/aliasing.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/dispatch.h"

namespace mezzo {
namespace {

/// Profiles and the tape keep a name for longer than its kernel may live.
const char* lasting_kernel_name(std::string_view name) {
  static std::mutex mutex;
  static auto& names = *new std::set<std::string, std::less<>>;
  const std::scoped_lock lock(mutex);
  return names.emplace(name).first->c_str();
}

prim::KernelCode::HostFunction naming_errors(const char* name,
                                             prim::KernelCode::HostFunction function) {
  if (!function) return nullptr;
  return [name, function = std::move(function)](auto arguments, void* stream) {
    try {
      function(arguments, stream);
    } catch (Error& error) {
      static_cast<std::runtime_error&>(error) =
          std::runtime_error(concat(name, ": ", error.what()));
      throw;
    }
  };
}

Shape in_three_dimensions(const char* kernel, const char* what, Shape sizes, const Shape& most,
                          int64_t least) {
  bool fits = !sizes.empty() && sizes.size() <= 3;
  for (int d = 0; fits && d < sizes.size(); ++d) fits = sizes[d] >= least && sizes[d] <= most[d];
  MEZZO_CHECK_AS(ValueError, fits, kernel, ": ", what, " must be one to three sizes from ", least,
                 " up to ", most, ", but is ", sizes);
  while (sizes.size() < 3) sizes.push_back(1);
  return sizes;
}

/// Keeps a gradient from stopping at the kernel unnoticed. `record` replaces what this records.
void tape_without_gradient(const char* name, const Tensors& outputs, const Tensors& all) {
  const auto refuse = [name](const Tensor& /*grad*/) -> Tensor {
    fail("the kernel ", name, " has no gradient; give it one with `record`, or call it inside an ",
         "autograd Function");
  };
  for (const Tensor& output : outputs) {
    if (is_floating(output.dtype()))
      autograd::adopt_history(output, record(name, output.detach(), all, refuse));
  }
}

}  // namespace

Kernel::Kernel(std::string_view name, KernelForms forms) {
  static std::atomic<uint64_t> count = 0;
  const auto is_letter = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  MEZZO_CHECK_AS(ValueError, !name.empty() && std::ranges::all_of(name, is_letter),
                 "Kernel: the name must be that of a function, but is '", name, "'");
  MEZZO_CHECK_AS(ValueError, forms.cuda.empty() || !forms.cuda_launcher.call, name,
                 ": give CUDA source or a launcher, not both");
  const char* lasting = lasting_kernel_name(name);
  code_ = std::make_shared<prim::KernelCode>(prim::KernelCode{
      ++count, lasting, naming_errors(lasting, std::move(forms.cpu.call)), std::move(forms.cuda),
      naming_errors(lasting, std::move(forms.cuda_launcher.call))});
}

void Kernel::run(const Launch& launch, std::vector<prim::KernelArgument> arguments) const {
  constexpr int64_t kMostThreads = 1024;
  const char* name = code_->name;
  const Shape blocks =
                  in_three_dimensions(name, "blocks", launch.blocks, {INT32_MAX, 65535, 65535}, 0),
              threads = in_three_dimensions(name, "threads", launch.threads,
                                            {kMostThreads, kMostThreads, 64}, 1);
  MEZZO_CHECK_AS(ValueError, threads.numel() <= kMostThreads && launch.shared_bytes >= 0, name,
                 ": a block cannot have ", threads.numel(), " threads and ", launch.shared_bytes,
                 " bytes of shared memory");
  Tensors all, outputs, staged;
  for (const auto& [value, is_written] : arguments) {
    if (value.tensor.defined()) all.push_back(value.tensor);
    if (value.tensor.defined() && is_written) outputs.push_back(value.tensor);
  }
  MEZZO_CHECK_AS(ValueError, !outputs.empty(), name,
                 ": no argument is marked as written, so the kernel could have no effect");
  const Device device = all[0].device();
  for (const Tensor& x : all) check_same_device(name, {all[0], x});
  MEZZO_CHECK(device.is_cpu() ? code_->on_cpu != nullptr
                              : code_->on_gpu != nullptr || !code_->cuda_source.empty(),
              name, ": the kernel has no form for tensors on ", device);
  const bool is_taped = needs_tape(all);
  for (const Tensor& output : outputs)
    autograd::check_writable(name, output, is_taped && is_floating(output.dtype()));

  for (auto& [value, is_written] : arguments) {
    if (!value.tensor.defined()) continue;
    value.tensor = packed(value.tensor);
    if (is_written) staged.push_back(value.tensor);
  }
  dispatch(prim::CustomKernel{code_, std::move(arguments), blocks, threads, launch.shared_bytes});
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!staged[i].is(outputs[i])) copy(outputs[i], staged[i]);
  }
  is_taped ? tape_without_gradient(name, outputs, all)
           : autograd::leave_untaped(name, outputs, all);
}

}  // namespace mezzo
