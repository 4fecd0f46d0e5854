#include "mezzo/core/copy.h"
#include "mezzo/core/views.h"
#include "mezzo/cpu/primitives.h"

namespace mezzo::cpu {
namespace {

/// Some rows of a linear loss, in float32.
struct LogitBlock {
  int64_t first, count;
  Tensor input, weight, logits;

  Tensor of(const Tensor& whole) const { return views::slice(whole, 0, first, count); }
  Tensor column_of(const Tensor& whole) const { return views::unsqueeze(of(whole), 1); }

  /// Turns the logits into their gradient.
  void differentiate(const prim::LinearLossInputs& inputs, const Tensor& log_totals,
                     const Operand& dlosses) const {
    run(prim::Map{
        formula(prim::CrossEntropy::kGradient, logits, 0, column_of(log_totals),
                Operand::coordinate(1), column_of(inputs.targets), inputs.ignore_index, dlosses),
        {logits}});
  }
};

template <class Visit>
void for_each_logit_block(const prim::LinearLossInputs& inputs, const Visit& visit) {
  constexpr int64_t kMostLogits = 1 << 22;
  const auto widened = [&](const Tensor& x) {
    return x.defined() ? packed(views::slice(x, 0, 0, inputs.classes), kFloat32) : x;
  };
  const Tensor weight = widened(inputs.weight), bias = widened(inputs.bias);
  const int64_t rows = inputs.input.size(0), step = ceil_div(kMostLogits, inputs.classes);
  for (int64_t first = 0; first < rows; first += step) {
    const int64_t count = std::min(step, rows - first);
    const LogitBlock block{first, count,
                           packed(views::slice(inputs.input, 0, first, count), kFloat32), weight,
                           empty({count, inputs.classes}, kFloat32)};
    run(prim::Matmul{block.input, views::transposed(weight), block.logits, bias});
    visit(block);
  }
}

}  // namespace

void run(const prim::LinearLoss& loss) {
  const prim::LinearLossInputs& inputs = loss.inputs;
  for_each_logit_block(inputs, [&](const LogitBlock& block) {
    const Tensor peaks = empty({block.count}, kFloat32), totals = block.of(loss.log_totals);
    run(prim::CrossEntropy{block.logits,
                           block.of(inputs.targets),
                           inputs.ignore_index,
                           block.of(loss.losses),
                           peaks,
                           totals,
                           {},
                           {},
                           inputs.op});
    run(prim::Map{formula([](Expr a, Expr b) { return a + b; }, peaks, totals), {totals}});
    block.differentiate(inputs, loss.log_totals, 1);
    run(prim::Matmul{block.logits, block.weight, block.of(loss.slopes)});
  });
}

void run(const prim::LinearLossBackward& backward) {
  const prim::LinearLossInputs& inputs = backward.inputs;
  const int64_t classes = inputs.classes;
  const Tensor dweight = filled({classes, inputs.weight.size(1)}, 0, kFloat32, kCPU),
               dbias = filled({1, classes}, 0, kFloat32, kCPU);
  for_each_logit_block(inputs, [&](const LogitBlock& block) {
    block.differentiate(inputs, backward.log_totals, block.column_of(backward.dlosses));
    run(prim::Matmul{views::transposed(block.logits), block.input, dweight, {}, true});
    run(prim::Matmul{filled({1, block.count}, 1, kFloat32, kCPU), block.logits, dbias, {}, true});
  });
  copy_with_zero_padding(backward.dweight, dweight);
  if (backward.dbias.defined()) copy_with_zero_padding(backward.dbias, dbias);
}

}  // namespace mezzo::cpu
