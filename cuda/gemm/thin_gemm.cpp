#include "mezzo/cuda/gemm/thin_gemm.h"

#include <map>
#include <numeric>

#include "mezzo/core/views.h"
#include "mezzo/cuda/jit/sizes.h"
#include "mezzo/cuda/primitives.h"
#include "mezzo/cuda/runtime/tuner.h"

namespace mezzo::cuda {
namespace {

constexpr int64_t kMostThinThreads = 256;
/// On each multiprocessor.
constexpr int64_t kThreadsToHideLoads = 1024;
/// As in cuda/gemm/thin_gemm.cuh.
constexpr int64_t kLoadsTogether = 4;
/// Below these, a GEMM is all launch, and no library starts sooner.
constexpr int64_t kLeastThinWorkToTune = 1 << 18, kLeastTermsToTune = 1 << 11;

/// In elements: the bits that stand against aligned loads along any dimension but `along`.
uint64_t misalignment(const Tensor& x, int along) {
  uint64_t bits = address_of(x) / size_of(x.dtype()) | x.size(along);
  for (int d = 0; d < x.dim(); ++d) bits |= d != along && x.size(d) > 1 ? x.stride(d) : 0;
  return bits;
}

void run_thin(Launcher& gpu, const ThinGemm& gemm) {
  ThinKernel kernel(gemm);
  const int64_t batch = gemm.matrix.size(0), results = gemm.matrix.size(1);
  // Narrower blocks, while there are too few to fill the GPU, down to whole sectors of memory.
  while (!kernel.dots && kernel.team * kernel.lanes * size_of(gemm.matrix.dtype()) > 32 &&
         batch * ceil_div(results, kernel.team * kernel.lanes) < gpu.multiprocessors())
    kernel.team /= 2;
  // Likewise a team for each long row, where several rows to a team would leave the GPU waiting.
  const int64_t terms = gemm.matrix.size(2);
  const bool spreads =
      kernel.dots && terms >= 2 * kernel.team * kernel.lanes &&
      batch * results * kernel.team < kThreadsToHideLoads * gpu.multiprocessors() * kLoadsTogether;
  const int64_t rows = spreads ? 1 : kLoadsTogether;
  const int64_t teams = ceil_div(kernel.dots ? results : terms, rows);
  const int64_t threads =
      std::clamp(power_of_two_from(teams * kernel.team), kWarp, kMostThinThreads);
  const int64_t blocks_of_entry =
      ceil_div(results, kernel.dots ? threads / kernel.team * rows : kernel.team * kernel.lanes);

  KernelKey key("thin_gemm", threads, rows);
  kernel.add_to(key);
  Arguments arguments;
  kernel.add_to(arguments);
  const auto source = [&] {
    return KernelSource{
        include("thin_gemm.cuh"),
        concat("thin_gemm<", kernel.type(), ", ", kernel.dots, ", ", threads, ", ", rows, '>')};
  };
  gpu.launch(key, source, {batch * blocks_of_entry, static_cast<int>(threads)},
             arguments.add(blocks_of_entry));
}

/// With an inner size of 1 there is nothing to sum.
void run_outer(Launcher& gpu, const prim::Matmul& gemm) {
  const auto term = [](Expr a, Expr b, Expr bias, Expr old) { return a * b + bias + old; };
  run(gpu, prim::Map{formula(term, gemm.a, gemm.b, Operand::optional(gemm.bias, 0),
                             gemm.accumulate ? Operand(gemm.out) : Operand(0)),
                     {gemm.out}});
}

void run_as_sum(Launcher& gpu, const ThinGemm& gemm) {
  const auto term = [](Expr a, Expr b) { return a * b; };
  run(gpu, prim::Reduce{prim::Reduction::kSum,
                        formula(term, gemm.matrix, views::unsqueeze(gemm.vector, 1)),
                        gemm.matrix.shape(),
                        {views::unsqueeze(gemm.out, 2)}});
}

void run_own(Launcher& gpu, const prim::Matmul& gemm) {
  if (gemm.a.size(-1) == 1) return run_outer(gpu, gemm);
  const ThinGemm thin = *ThinGemm::of(gemm);
  // A block for each of many tiny matrices would spend its time on starting.
  constexpr int64_t kTiny = 256, kMany = 4096;
  const int64_t batch = thin.matrix.size(0);
  if (batch >= kMany && thin.matrix.numel() <= batch * kTiny && !thin.bias.defined() &&
      !thin.accumulate)
    return run_as_sum(gpu, thin);
  run_thin(gpu, thin);
}

/// Sizes count by their power of two and their alignment, so that varying ones are timed seldom.
Shape kind_of(const prim::Matmul& gemm) {
  const auto rounded = [](int64_t size) {
    return power_of_two_from(size) * 16 + std::gcd(size, 8);
  };
  const int64_t rows = gemm.out.size(-2), columns = gemm.out.size(-1);
  return {power_of_two_from(gemm.out.numel() / (rows * columns)),
          rounded(rows),
          rounded(columns),
          rounded(gemm.a.size(-1)),
          gemm.a.stride(-1) == 1,
          gemm.b.stride(-1) == 1,
          static_cast<int64_t>(gemm.a.dtype()),
          static_cast<int64_t>(gemm.out.dtype())};
}

struct ThinChoices {
  std::map<std::vector<int64_t>, bool> own_is_faster;
};

bool own_is_faster(Gpu& gpu, const prim::Matmul& gemm,
                   const std::function<void(const prim::Matmul&)>& library) {
  const int64_t terms = gemm.a.size(-1);
  if (gemm.out.numel() * terms < kLeastThinWorkToTune && terms < kLeastTermsToTune) return true;
  const Shape kind = kind_of(gemm);
  const auto [choice, is_new] =
      gpu.state<ThinChoices>().own_is_faster.try_emplace({kind.begin(), kind.end()}, true);
  if (!is_new) return choice->second;
  prim::Matmul trial = gemm;
  const auto run_trial = [&](size_t candidate) {
    if (std::exchange(trial.accumulate, false))
      trial.out = empty(gemm.out.shape(), gemm.out.dtype(), gpu.device());
    candidate == 0 ? run_own(gpu, trial) : library(trial);
  };
  const std::string name = concat("thin GEMM ", kind, " or cuBLASLt ", cublasLtGetVersion());
  return choice->second = fastest_candidate(gpu, name, 2, run_trial) == 0;
}

}  // namespace

ThinKernel::ThinKernel(const ThinGemm& gemm) : gemm(gemm), dots(gemm.takes_dots()) {
  const int along = dots ? 2 : 1;
  const uint64_t bits = misalignment(gemm.matrix, along) |
                        (dots ? misalignment(gemm.vector, 1) : 0) |
                        kWidestAccess / size_of(gemm.matrix.dtype());
  lanes = int64_t{1} << std::countr_zero(bits);
  team = std::min(power_of_two_from(gemm.matrix.size(along) / lanes), kWarp);
}

void ThinKernel::add_to(KernelKey& key) const {
  key.add(gemm.matrix.dtype(), gemm.out.dtype(), dots, lanes, team);
}

void ThinKernel::add_to(Arguments& arguments) const {
  arguments.add(gemm.matrix, gemm.matrix.stride(0), gemm.matrix.stride(dots ? 1 : 2));
  for (const Tensor* x : {&gemm.vector, &gemm.out, &gemm.bias})
    arguments.add(*x, x->defined() ? x->stride(0) : 0, x->defined() ? x->stride(1) : 0);
  arguments.add(gemm.matrix.size(1), gemm.matrix.size(2), gemm.accumulate);
}

std::string ThinKernel::type() const {
  const DType dtype = gemm.matrix.dtype();
  return concat("ThinGemm<", source_type(dtype), ", ", source_type(gemm.out.dtype()), ", ",
                source_type(compute_type(dtype)), ", ", lanes, ", ", team, '>');
}

bool run_if_thin(Gpu& gpu, const prim::Matmul& gemm,
                 const std::function<void(const prim::Matmul&)>& library) {
  if (gemm.a.size(-1) != 1 && !ThinGemm::of(gemm)) return false;
  if (!own_is_faster(gpu, gemm, library)) return false;
  run_own(gpu, gemm);
  return true;
}

}  // namespace mezzo::cuda
