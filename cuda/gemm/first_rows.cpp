#include "mezzo/core/copy.h"
#include "mezzo/core/services/service.h"
#include "mezzo/cuda/gemm/mapped_gemm.h"

namespace mezzo::cuda {
namespace {

/// A layer with more outputs than inputs has tiles enough, and writes most. It stores in whole
/// lines.
bool is_widening(const prim::FirstRows& bounded, const prim::Matmul& gemm) {
  return !bounded.sums_over_rows && gemm.out.dtype() == gemm.a.dtype() &&
         (gemm.bias.defined() || gemm.out.size(1) > gemm.a.size(1));
}

class FirstRowsKernels : public prim::FirstRowsSupport {
 public:
  explicit FirstRowsKernels(Device device) : gpu_(gpu_of(device)) {}

  bool takes(const prim::FirstRows& bounded) override {
    const auto* gemm = std::get_if<prim::Matmul>(&bounded.work);
    if (gemm == nullptr) return true;
    const Layout& out = gemm->out.layout();
    const bool has_whole_chunks = (out.shape[1] | out.strides[0] | out.offset) % 8 == 0;
    return gpu_.architecture() == 90 && is_half(gemm->a.dtype()) &&
           (is_widening(bounded, *gemm) ? has_whole_chunks : !gemm->bias.defined());
  }

 private:
  Gpu& gpu_;
};

const Offer<prim::FirstRowsSupport> kFirstRowsOffer(
    DeviceType::kCUDA, [](Device device) -> std::shared_ptr<prim::FirstRowsSupport> {
      return std::make_shared<FirstRowsKernels>(device);
    });

Tensor aligned_matrix(Launcher& gpu, const Tensor& x) {
  return x.stride(1) == 1 ? for_tma(gpu, x) : views::transposed(for_tma(gpu, views::transposed(x)));
}

void run_into_floats(Launcher& gpu, const prim::FirstRows& bounded, const prim::Matmul& gemm) {
  const GemmForm form(gemm.a, gemm.b, kWideTiles);
  const Tensor& out = gemm.out;
  const int64_t rows = out.size(0), columns = out.size(1), room = 2 * rows;
  const bool sums = bounded.sums_over_rows;
  const Tensor parts = sums ? out : empty({room, columns}, kFloat32, out.device());
  const Arguments sizes =
      Arguments().add(bounded.count, rows, columns, gemm.a.size(1), gpu.multiprocessors(), room);
  KernelKey key("first_rows_gemm", sums);
  form.add_to(key);
  Arguments arguments = form.arguments(gpu).add(sizes, parts, parts.stride(0));
  align_like_tensor_maps(arguments);
  const auto multiply = [&] {
    return KernelSource{
        include("first_rows_gemm.cuh"),
        concat("first_rows_gemm<", form.source(), ", ", sums, ", ", GemmForm::kSharedBytes, '>')};
  };
  gpu.launch(key, multiply, form.grid(gpu), arguments);
  if (sums) return;
  const auto add_up = [&] {
    return KernelSource{
        include("first_rows_gemm.cuh"),
        concat("first_rows_total<", form.source(), ", ", source_type(out.dtype()), '>')};
  };
  gpu.launch(key.add(out.dtype()), add_up, {.blocks = rows},
             Arguments().add(sizes, parts, out, out.stride(0)));
}

}  // namespace

void run(Launcher& gpu, const prim::FirstRows& bounded) {
  if (const auto* region = std::get_if<prim::Region>(&bounded.work))
    return run(gpu, std::get<prim::CrossEntropy>(region->anchor), *region, bounded.count);
  prim::Matmul gemm = std::get<prim::Matmul>(bounded.work);
  gemm.a = aligned_matrix(gpu, gemm.a);
  gemm.b = aligned_matrix(gpu, gemm.b);
  if (!is_widening(bounded, gemm)) return run_into_floats(gpu, bounded, gemm);
  if (gemm.bias.defined() && address_of(gemm.bias) % kWidestAccess != 0)
    gemm.bias = copy_of(gemm.bias);
  const prim::Region plain{gemm, value_of(gemm.out), {gemm.out}, {}, /*keeps_subject=*/false};
  MEZZO_CHECK(run_as_one_kernel(gpu, plain, kWideTiles, bounded.count),
              "matmul: no kernel takes some rows of ", describe(gemm.a), " times ",
              describe(gemm.b));
}

}  // namespace mezzo::cuda
