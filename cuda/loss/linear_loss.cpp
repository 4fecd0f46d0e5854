#include <limits>
#include <numbers>

#include "mezzo/core/views.h"
#include "mezzo/cuda/jit/tma.h"
#include "mezzo/cuda/primitives.h"
#include "mezzo/cuda/reduce/column_sums.h"

namespace mezzo::cuda {
namespace {

constexpr double kInfiniteTerm = std::numeric_limits<double>::infinity();

/// One launch of cuda/loss/logit_sweep.cuh.
class LogitSweep {
 public:
  LogitSweep(Launcher& gpu, const Tensor& owned, const Tensor& swept)
      : gpu_(gpu),
        owned_(for_tma(gpu, owned)),
        swept_(for_tma(gpu, swept)),
        tiles_(ceil_div(swept.size(0), kRows)),
        tiles_of_part_(best_tiles_of_part()) {}

  const Tensor& owned() const { return owned_; }
  const Tensor& swept() const { return swept_; }
  int64_t panels() const { return ceil_div(owned_.size(1), kPanelColumns); }
  int64_t parts() const { return ceil_div(tiles_, tiles_of_part_); }

  /// Float32 [parts, owned rows, `count`].
  Tensor partials(int64_t count) const {
    return empty({parts(), owned_.size(0), count}, kFloat32, owned_.device());
  }

  /// Returns the weighted sums. The two formulas give the terms of the swept rows, and of the rest
  /// of the last tile.
  Tensor launch(const std::string& weigher, const Arguments& for_weigher, const Formula& terms,
                const Formula& beyond) const {
    const int64_t count = std::ssize(terms.program->results()), rows = swept_.size(0);
    const Tensor table = empty({count, tiles_ * kRows}, kFloat32, owned_.device());
    store_terms(views::slice(table, 1, 0, rows), terms);
    store_terms(views::slice(table, 1, rows, table.size(1) - rows), beyond);

    const int64_t tile_bytes = kRows * panels() * kPanelColumns * size_of(owned_.dtype());
    const int64_t stages = std::min(kMostStages, kMostTileBytes / tile_bytes - 1);
    const int64_t shared_bytes = (stages + 1) * tile_bytes + kOtherBytes;
    KernelKey key("logit_sweep", owned_.dtype(), panels());
    key.add_text(weigher);
    const auto source = [&] {
      return KernelSource{include("linear_loss.cuh"),
                          concat("logit_sweep<LogitSweep<", source_type(owned_.dtype()), ", ",
                                 panels(), ", ", stages, ", ", shared_bytes, ", ", weigher, ">>")};
    };
    Tensor sums = partials(panels() * kPanelColumns);
    Arguments arguments;
    arguments.add(gpu_.tensor_map(owned_, kRows), gpu_.tensor_map(swept_, kRows), table, sums,
                  owned_.size(0), tiles_, tiles_of_part_);
    align_like_tensor_maps(arguments);
    align_like_tensor_maps(arguments.add(for_weigher));
    gpu_.launch(key, source, {.blocks = blocks(), .layers = parts(), .shared_bytes = shared_bytes},
                arguments);
    return sums;
  }

 private:
  static constexpr int64_t kRows = 128, kMostStages = 4;
  static constexpr int64_t kMostTileBytes = 192 << 10, kOtherBytes = 8 << 10;

  int64_t blocks() const { return ceil_div(owned_.size(0), kRows); }

  /// Dividing the sweep fills the last wave of blocks, but each part has sums to store and read.
  int64_t best_tiles_of_part() const {
    constexpr int64_t kTilesOfOverhead = 6;
    const int64_t processors = gpu_.multiprocessors();
    const auto time = [&](int64_t each) {
      return ceil_div(blocks() * ceil_div(tiles_, each), processors) * (each + kTilesOfOverhead);
    };
    int64_t best = tiles_;
    for (int64_t count = 2; count <= processors; ++count) {
      if (const int64_t each = ceil_div(tiles_, count); time(each) < time(best)) best = each;
    }
    return best;
  }

  void store_terms(const Tensor& table, Formula terms) const {
    terms.compute = kFloat32;
    prim::Map map{std::move(terms)};
    for (int64_t i = 0; i < table.size(0); ++i) map.outputs.push_back(views::select(table, 0, i));
    if (table.numel() > 0) run(gpu_, map);
  }

  Launcher& gpu_;
  Tensor owned_, swept_;
  int64_t tiles_, tiles_of_part_;
};

}  // namespace

void run(Launcher& gpu, const prim::LinearLoss& loss) {
  const prim::LinearLossInputs& inputs = loss.inputs;
  const auto of_classes = [&](const Tensor& x) {
    return x.defined() ? views::slice(x, 0, 0, inputs.classes) : x;
  };
  const LogitSweep sweep(gpu, inputs.input, of_classes(inputs.weight));
  const Tensor &input = sweep.owned(), &weight = sweep.swept(), masses = sweep.partials(2);
  const int64_t rows = input.size(0);
  const Tensor sums = sweep.launch("SoftmaxWeigher", Arguments().add(masses, rows),
                                   formula([](Expr bias) { return bias * std::numbers::log2e; },
                                           Operand::optional(of_classes(inputs.bias), 0.0)),
                                   value_of(-kInfiniteTerm));

  const auto source = [&] {
    return KernelSource{
        include("linear_loss.cuh"),
        concat("join_loss_parts<", source_type(input.dtype()), ", ", sweep.panels(), '>')};
  };
  gpu.launch(KernelKey("join_loss_parts", input.dtype(), sweep.panels()), source,
             {blocks_for(rows * kWarp)},
             Arguments().add(input, weight, inputs.bias, input.stride(0), weight.stride(0), rows,
                             input.size(1), inputs.classes, sweep.parts(), inputs.targets,
                             inputs.ignore_index, masses, sums, loss.losses, loss.log_totals,
                             loss.slopes, inputs.op, gpu.fault_log()));
}

void run(Launcher& gpu, const prim::LinearLossBackward& backward) {
  const prim::LinearLossInputs& inputs = backward.inputs;
  const LogitSweep sweep(gpu, inputs.weight, inputs.input);
  const Tensor dbias = sweep.partials(1);
  const auto terms = [](Expr log_total, Expr dloss, Expr target) {
    return std::array{log_total * std::numbers::log2e, dloss, target};
  };
  const Tensor sums =
      sweep.launch(concat("GradientWeigher<", source_type(inputs.weight.dtype()), '>'),
                   Arguments().add(inputs.bias, dbias, inputs.weight.size(0), inputs.classes),
                   formula(terms, backward.log_totals, backward.dlosses, inputs.targets),
                   formula(terms, kInfiniteTerm, 0.0, -1.0));
  add_up_parts(gpu, sums, backward.dweight);
  if (backward.dbias.defined()) add_up_parts(gpu, dbias, views::transposed(backward.dbias));
}

}  // namespace mezzo::cuda
