#include <map>

#include "mezzo/core/copy.h"
#include "mezzo/core/determinism.h"
#include "mezzo/core/map.h"
#include "mezzo/core/views.h"
#include "mezzo/cuda/gemm/mapped_gemm.h"
#include "mezzo/cuda/gemm/quantize.h"
#include "mezzo/cuda/gemm/small_gemms.h"
#include "mezzo/cuda/gemm/tall_gemms.h"
#include "mezzo/cuda/gemm/thin_gemm.h"
#include "mezzo/cuda/jit/formula_kernel.h"
#include "mezzo/cuda/jit/sizes.h"
#include "mezzo/cuda/primitives.h"
#include "mezzo/cuda/runtime/tuner.h"
#include "mezzo/lowering/regions.h"

namespace mezzo::cuda {
namespace {

constexpr uint64_t kWorkspaceBytes = 32 << 20;
/// Below this many multiplications a GEMM is all launch, and not worth timing.
constexpr int64_t kLeastWorkToTune = 1 << 20;
constexpr int kCandidates = 8;
/// A model's own layers seldom give more GEMMs of one form and of about one size.
constexpr size_t kMostOfASize = 4;
constexpr size_t kMostPlans = 4096;
/// Some kernels put the batch on a grid dimension that holds 65,535.
constexpr int64_t kMostBatch = 32768;

cudaDataType_t library_type(DType dtype) {
  if (is_float8(dtype)) return dtype == kFloat8E4M3 ? CUDA_R_8F_E4M3 : CUDA_R_8F_E5M2;
  if (is_half(dtype)) return dtype == kFloat16 ? CUDA_R_16F : CUDA_R_16BF;
  return dtype == kFloat32 ? CUDA_R_32F : CUDA_R_64F;
}

bool lies_by_rows(const Tensor& x) {
  return (x.stride(-1) == 1 || x.size(-1) == 1) && (x.stride(-2) >= x.size(-1) || x.size(-2) == 1);
}

Tensor in_library_layout(const Tensor& x) {
  return lies_by_rows(x) || lies_by_rows(views::transposed(x)) ? x : packed(x);
}

int64_t alignment_of(const Tensor& x) {
  return int64_t{1} << std::countr_zero(address_of(x) | 16U);
}

/// cuBLAS is column-major, so it sees each row-major matrix transposed, and computes out' = b' a'.
struct Matrix {
  int64_t rows, columns, leading, batch_stride, alignment;
  DType dtype;
  bool transposed;

  static Matrix of(const Tensor& x) {
    const bool transposed = !lies_by_rows(x);
    const int along = transposed ? -2 : -1, across = transposed ? -1 : -2;
    return {x.size(along),
            x.size(across),
            x.size(across) == 1 ? x.size(along) : x.stride(across),
            x.dim() == 3 && x.size(0) > 1 ? x.stride(0) : 0,
            alignment_of(x),
            x.dtype(),
            transposed};
  }
  friend auto operator<=>(const Matrix&, const Matrix&) = default;
};

std::ostream& operator<<(std::ostream& out, const Matrix& m) {
  return out << m.dtype << ' ' << Shape{m.rows, m.columns, m.leading, m.batch_stride, m.alignment}
             << (m.transposed ? "T" : "N");
}

struct Problem {
  /// In cuBLAS's order: `left` is Matmul::b.
  Matrix left, right, out;
  int64_t batch;
  cublasLtEpilogue_t epilogue;
  /// The last allows TF32 for float32, and fast accumulation for 8 bits.
  bool accumulate, is_fast;
  /// A plan that timing has chosen must not serve a deterministic run.
  bool deterministic = are_deterministic_algorithms_enabled();

  static Problem of(const prim::Matmul& matmul, cublasLtEpilogue_t epilogue) {
    return {Matrix::of(matmul.b),
            Matrix::of(matmul.a),
            Matrix::of(matmul.out),
            matmul.out.dim() == 3 ? matmul.out.size(0) : 1,
            epilogue,
            matmul.accumulate,
            matmul.allow_tf32 && matmul.a.dtype() == kFloat32};
  }
  std::string name() const {
    return concat("cuBLASLt ", cublasLtGetVersion(), ' ', left, ' ', right, ' ', out, ' ',
                  Shape{batch, epilogue, accumulate, is_fast});
  }
  /// The name that it shares with problems whose sizes round to the same powers of two.
  std::string size_class() const {
    Problem rounded = *this;
    rounded.batch = power_of_two_from(batch);
    for (Matrix* m : {&rounded.left, &rounded.right, &rounded.out}) {
      *m = {power_of_two_from(m->rows),
            power_of_two_from(m->columns),
            0,
            0,
            0,
            m->dtype,
            m->transposed};
    }
    return rounded.name();
  }
  friend auto operator<=>(const Problem&, const Problem&) = default;
};

class Plan {
 public:
  Plan(Gpu& gpu, cublasLtHandle_t handle, const Problem& problem, const prim::Matmul& matmul,
       const prim::ScaledMatmul* scaled)
      : handle_(handle),
        left_(layout(problem.left, problem.batch)),
        right_(layout(problem.right, problem.batch)),
        out_(layout(problem.out, problem.batch)) {
    const bool is_double = problem.out.dtype == kFloat64;
    const auto single =
        problem.is_fast && scaled == nullptr ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    operation_ = Operation::make(cublasLtMatmulDescCreate, is_double ? CUBLAS_COMPUTE_64F : single,
                                 is_double ? CUDA_R_64F : CUDA_R_32F);
    set(CUBLASLT_MATMUL_DESC_TRANSA, problem.left.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(CUBLASLT_MATMUL_DESC_TRANSB, problem.right.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, problem.epilogue);
    if (matmul.bias.defined()) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, matmul.bias.data());
    if (scaled != nullptr) {
      set(CUBLASLT_MATMUL_DESC_FAST_ACCUM, static_cast<int8_t>(problem.is_fast));
      take_scales(*scaled);
    }
    choose(gpu, problem, matmul);
  }

  void take_scales(const prim::ScaledMatmul& scaled) {
    set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, scaled.b_scale.data());
    set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, scaled.a_scale.data());
  }
  bool is_supported() const { return supported_; }
  void run(Gpu& gpu, const prim::Matmul& matmul) { run(gpu, matmul, chosen_); }

 private:
  using Operation = Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy>;
  using MatrixLayout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;
  using Preference = Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy>;
  using Candidate = cublasLtMatmulHeuristicResult_t;

  static MatrixLayout layout(const Matrix& m, int64_t batch) {
    auto made = MatrixLayout::make(cublasLtMatrixLayoutCreate, library_type(m.dtype), m.rows,
                                   m.columns, m.leading);
    const auto set = [&](cublasLtMatrixLayoutAttribute_t attribute, auto value) {
      check(cublasLtMatrixLayoutSetAttribute(made.get(), attribute, &value, sizeof(value)),
            "describe a matrix");
    };
    set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(batch));
    set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, m.batch_stride);
    return made;
  }

  template <class T>
  void set(cublasLtMatmulDescAttributes_t attribute, T value) {
    check(cublasLtMatmulDescSetAttribute(operation_.get(), attribute, &value, sizeof(value)),
          "describe a GEMM");
  }

  std::vector<Candidate> candidates(const Problem& problem, int most,
                                    uint64_t workspace_bytes) const {
    const auto preference = Preference::make(cublasLtMatmulPreferenceCreate);
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      check(
          cublasLtMatmulPreferenceSetAttribute(preference.get(), attribute, &value, sizeof(value)),
          "describe a GEMM");
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes);
    // Partial sums of a split GEMM must not be rounded to 16 bits.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
           uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
           static_cast<uint32_t>(problem.left.alignment));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
           static_cast<uint32_t>(problem.right.alignment));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
           static_cast<uint32_t>(problem.out.alignment));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
           static_cast<uint32_t>(problem.out.alignment));
    std::vector<Candidate> found(most);
    int count = 0;
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        handle_, operation_.get(), left_.get(), right_.get(), out_.get(), out_.get(),
        preference.get(), most, found.data(), &count);
    if (status != CUBLAS_STATUS_NOT_SUPPORTED) check(status, "plan a GEMM");
    found.resize(count);
    return found;
  }

  /// Whether its workspace is a counter of tiles. The memset that clears it holds a graph up for
  /// longer than timing shows, so the same kernel without one is the better.
  static bool counts_tiles(const Candidate& candidate) {
    int32_t parts = 0;
    check(cublasLtMatmulAlgoConfigGetAttribute(&candidate.algo, CUBLASLT_ALGO_CONFIG_SPLITK_NUM,
                                               &parts, sizeof(parts), nullptr),
          "describe a GEMM");
    return candidate.workspaceSize > 0 && parts <= 1;
  }

  void choose(Gpu& gpu, const Problem& problem, const prim::Matmul& matmul) {
    const bool tune = matmul.out.numel() * matmul.a.size(-1) >= kLeastWorkToTune &&
                      is_among_first(gpu, problem.size_class(), kMostOfASize, problem.name());
    std::vector<Candidate> found = candidates(problem, tune ? kCandidates : 1, kWorkspaceBytes);
    if (size_of(problem.left.dtype) <= 2 && std::ranges::any_of(found, counts_tiles)) {
      std::vector<Candidate> others = candidates(problem, static_cast<int>(found.size()), 0);
      std::ranges::copy_if(found, std::back_inserter(others), [](const Candidate& candidate) {
        return candidate.workspaceSize > 0 && !counts_tiles(candidate);
      });
      if (!others.empty()) found = std::move(others);
    }
    supported_ = !found.empty();
    if (!supported_) return;
    // Trials may overwrite the output, unless it holds something to add to.
    prim::Matmul trial = matmul;
    const auto run_trial = [&](size_t index) {
      if (matmul.accumulate && trial.out.is(matmul.out)) {
        const Layout& layout = matmul.out.layout();
        trial.out = filled({layout.span() + 1}, 0, matmul.out.dtype(), gpu.device())
                        .alias({layout.shape, layout.strides});
      }
      run(gpu, trial, found[index]);
    };
    chosen_ = found[fastest_candidate(gpu, problem.name(), found.size(), run_trial)];
  }

  void run(Gpu& gpu, const prim::Matmul& matmul, const Candidate& candidate) {
    static constexpr std::array<float, 2> kFloats = {0, 1};
    static constexpr std::array<double, 2> kDoubles = {0, 1};
    const auto factor = [&](bool one) -> const void* {
      if (matmul.out.dtype() == kFloat64) return &kDoubles[one ? 1 : 0];
      return &kFloats[one ? 1 : 0];
    };
    if (matmul.bias.defined()) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, matmul.bias.data());
    const Tensor workspace = gpu.scratch(candidate.workspaceSize);
    check(
        cublasLtMatmul(handle_, operation_.get(), factor(true), matmul.b.data(), left_.get(),
                       matmul.a.data(), right_.get(), factor(matmul.accumulate), matmul.out.data(),
                       out_.get(), matmul.out.data(), out_.get(), &candidate.algo, workspace.data(),
                       candidate.workspaceSize, gpu.stream().get()),
        "multiply matrices");
  }

  cublasLtHandle_t handle_;
  MatrixLayout left_, right_, out_;
  Operation operation_;
  Candidate chosen_{};
  bool supported_ = false;
};

struct Cublas {
  using Handle = Owned<cublasLtHandle_t, cublasLtDestroy>;
  Handle handle = Handle::make(cublasLtCreate);
  std::map<Problem, Plan> plans;
  /// Of doing a GEMM and the work after it.
  std::map<std::string, size_t> fastest_ways;
};

/// False if cuBLAS has no kernel for the problem.
bool try_run(Gpu& gpu, const prim::Matmul& matmul, cublasLtEpilogue_t epilogue,
             const prim::ScaledMatmul* scaled = nullptr) {
  Problem problem = Problem::of(matmul, epilogue);
  if (scaled != nullptr) problem.is_fast = scaled->fast_accumulation;
  auto& cublas = gpu.state<Cublas>();
  if (cublas.plans.size() > kMostPlans) cublas.plans.clear();
  Plan& plan = cublas.plans.try_emplace(problem, gpu, cublas.handle.get(), problem, matmul, scaled)
                   .first->second;
  if (scaled != nullptr) plan.take_scales(*scaled);
  if (plan.is_supported()) plan.run(gpu, matmul);
  return plan.is_supported();
}

prim::Matmul in_library_layout(prim::Matmul matmul) {
  matmul.a = in_library_layout(matmul.a);
  matmul.b = in_library_layout(matmul.b);
  if (matmul.bias.defined() && alignment_of(matmul.bias) < 16) matmul.bias = copy_of(matmul.bias);
  return matmul;
}

void run_on_library(Gpu& gpu, const prim::Matmul& matmul);

void run_in_slices(Gpu& gpu, const prim::Matmul& matmul) {
  const int64_t batch = matmul.out.size(0);
  for (int64_t first = 0; first < batch; first += kMostBatch) {
    prim::Matmul part = matmul;
    for (Tensor* x : {&part.a, &part.b, &part.out}) {
      *x = views::slice(*x, 0, first, std::min(kMostBatch, batch - first));
    }
    run_on_library(gpu, part);
  }
}

void run_on_library(Gpu& gpu, const prim::Matmul& matmul) {
  if (matmul.out.dim() == 3 && matmul.out.size(0) > kMostBatch) return run_in_slices(gpu, matmul);
  prim::Matmul ready = in_library_layout(matmul);
  if (try_run(gpu, ready,
              ready.bias.defined() ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT))
    return;
  if (ready.bias.defined()) {
    store(ready.out, formula([](Expr old, Expr bias) { return old + bias; },
                             ready.accumulate ? Operand(ready.out) : Operand(0), ready.bias));
    ready.bias = {};
    ready.accumulate = true;
    if (try_run(gpu, ready, CUBLASLT_EPILOGUE_DEFAULT)) return;
  }
  fail<Unsupported>("matmul: cuBLAS has no kernel for ", describe(matmul.a), " times ",
                    describe(matmul.b));
}

size_t fastest_way(Gpu& gpu, const std::string& problem, size_t count,
                   const std::function<void(size_t)>& run_way) {
  auto& ways = gpu.state<Cublas>().fastest_ways;
  if (ways.size() > kMostPlans) ways.clear();
  if (!ways.contains(problem)) ways[problem] = fastest_candidate(gpu, problem, count, run_way);
  return ways[problem];
}

void run_faster_of_two(Gpu& gpu, const std::string& problem,
                       const std::function<void(size_t)>& run_way) {
  run_way(fastest_way(gpu, problem, 2, run_way));
}

/// Timing chooses between Mezzo's kernel and cuBLAS, once for all batches of about one size.
void run_unaligned_batch(Gpu& gpu, const prim::Matmul& matmul) {
  const Tensor &a = matmul.a, &b = matmul.b, &out = matmul.out;
  const std::string problem = concat("small GEMMs or cuBLASLt ", cublasLtGetVersion(), ' ',
                                     a.dtype(), ' ', out.dtype(), ' ',
                                     Shape{power_of_two_from(out.size(0)), a.size(1), a.size(2),
                                           b.size(2), a.stride(2) == 1, b.stride(2) == 1});
  prim::Matmul trial = matmul;
  const auto run_way = [&](size_t way, const prim::Matmul& gemm) {
    way == 0 ? run_small_gemms(gpu, gemm) : run_on_library(gpu, gemm);
  };
  const auto run_trial = [&](size_t way) {
    if (std::exchange(trial.accumulate, false)) trial.out = empty_like(out);
    run_way(way, trial);
  };
  run_way(out.numel() * a.size(2) < kLeastWorkToTune ? 0 : fastest_way(gpu, problem, 2, run_trial),
          matmul);
}

}  // namespace

void run(Gpu& gpu, const prim::Matmul& matmul) {
  const auto library = [&gpu](const prim::Matmul& gemm) { run_on_library(gpu, gemm); };
  if (run_if_thin(gpu, matmul, library)) return;
  suits_small_gemms(matmul) ? run_unaligned_batch(gpu, matmul) : library(matmul);
}

void run(Gpu& gpu, const prim::Matmul& gemm, const prim::Region& region) {
  const auto run_apart = [&] {
    run(gpu, gemm);
    run_epilogue_apart(gpu, region);
  };
  if (gemm.out.dim() == 3) return run_apart();
  if (is_rectified_gemm(region)) {
    prim::Matmul ready = in_library_layout(gemm);
    ready.out = region.stored[0];
    const auto relu = ready.bias.defined() ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_RELU;
    return run_faster_of_two(gpu, Problem::of(ready, relu).name() + " fused", [&](size_t way) {
      if (way == 1 || !try_run(gpu, ready, relu)) run_apart();
    });
  }
  // With fewer results than this for each multiprocessor, one kernel leaves many of them idle.
  constexpr int64_t kLeastResults = 1 << 14;
  if (gemm.out.numel() < kLeastResults * gpu.multiprocessors()) return run_apart();
  const std::string problem =
      concat(Problem::of(gemm, CUBLASLT_EPILOGUE_DEFAULT).name(), " and map ",
             std::hash<std::string>()(program_source(*region.epilogue.program)), ' ',
             Shape{gemm.bias.defined(), region.keeps_subject, std::ssize(region.column_sums)});
  const auto run_way = [&](size_t way) {
    if (way == 0 || !run_as_one_kernel(gpu, region, kGemmTilings[way - 1])) run_apart();
  };
  run_way(fastest_way(gpu, problem, 1 + kGemmTilings.size(), run_way));
}

void run(Gpu& gpu, const prim::ScaledMatmul& scaled) {
  // A gradient that is added to may lie anywhere.
  prim::Matmul ready = in_library_layout(scaled.gemm);
  const Tensor& out = scaled.gemm.out;
  if (alignment_of(out) < kWidestAccess) ready.out = copy_of(out);
  if (!try_run(gpu, ready,
               ready.bias.defined() ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT, &scaled))
    fail<Unsupported>("linear: cuBLAS has no kernel for ", describe(ready.a), " times ",
                      describe(ready.b));
  if (!ready.out.is(out)) copy(out, ready.out);
}

void run(Gpu& gpu, const prim::ScaledRegion& region) {
  const prim::Matmul& gemm = region.anchor.gemm;
  const std::string problem =
      concat("cuBLASLt ", cublasLtGetVersion(), ' ', gemm.a.dtype(), " and quantize ",
             std::hash<std::string>()(program_source(*region.epilogue.formula.program)), ' ',
             Shape{power_of_two_from(gemm.a.size(0)), gemm.a.size(1), gemm.b.size(1),
                   gemm.bias.defined(), region.keeps_product});
  run_faster_of_two(gpu, problem, [&](size_t way) {
    if (way == 1 && launch_scaled_region(gpu, region, guess_for(gpu, region.epilogue))) return;
    run(gpu, region.anchor);
    run(gpu, region.epilogue);
  });
}

void run(Gpu& gpu, const prim::TallGemms& batch) {
  const prim::TallGemms::Gemm& first = batch.gemms[0];
  std::string problem =
      concat("tall GEMMs ", first.left.dtype(), first.left.shape(), first.right.shape(), ' ');
  for (const auto& gemm : batch.gemms) problem += gemm.column_sums.defined() ? '+' : '-';
  run_faster_of_two(gpu, problem, [&](size_t way) {
    if (way == 0 && run_together(gpu, batch)) return;
    batch.with_parts([&](const auto& part) { run(gpu, part); });
  });
}

}  // namespace mezzo::cuda
