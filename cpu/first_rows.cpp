#include "mezzo/core/services/service.h"
#include "mezzo/core/views.h"
#include "mezzo/cpu/primitives.h"
#include "mezzo/lowering/row_ranges.h"

namespace mezzo::cpu {
namespace {

struct AnyFirstRows : prim::FirstRowsSupport {
  bool takes(const prim::FirstRows& /*bounded*/) override { return true; }
};

const Offer<prim::FirstRowsSupport> kFirstRowsOffer(
    DeviceType::kCPU, [](Device) -> std::shared_ptr<prim::FirstRowsSupport> {
      return std::make_shared<AnyFirstRows>();
    });

}  // namespace

void run(const prim::FirstRows& bounded) {
  const int64_t count = *bounded.count.data<int64_t>();
  const auto cut = [&](Tensor& x, int dim) { x = views::slice(x, dim, 0, count); };
  if (const auto* gemm = std::get_if<prim::Matmul>(&bounded.work))
    return run(with_rows_cut(*gemm, bounded.sums_over_rows, cut));
  run(with_rows_cut(std::get<prim::Region>(bounded.work), cut));
}

}  // namespace mezzo::cpu
