#include "mezzo/ops/ctc_loss.h"

#include "mezzo/autograd/tape.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/lookup.h"
#include "mezzo/core/map.h"
#include "mezzo/core/views.h"
#include "mezzo/ops/arithmetic.h"
#include "mezzo/ops/creation.h"
#include "mezzo/ops/logic.h"
#include "mezzo/ops/op.h"
#include "mezzo/ops/reduction.h"
#include "mezzo/ops/require.h"
#include "mezzo/ops/scan.h"
#include "mezzo/ops/view.h"

namespace mezzo {
namespace {

const Op kCtcLoss("ctc_loss", amp::Rule::kFloat32);

constexpr double kImpossible = -std::numeric_limits<double>::infinity();

Expr log_of_sum(const Expr& a, const Expr& b, const Expr& c) {
  const Expr peak = maximum(maximum(a, b), c);
  return where(peak == kImpossible, peak,
               peak + log(exp(a - peak) + exp(b - peak) + exp(c - peak)));
}

/// The paths of each input through its states: the target's labels, with blanks around each.
struct Lattice {
  /// The log-probabilities of the paths that reach each state at each time, from the start or from
  /// the end. That is [time + 1, batch, states], of which the spare time is where they set out.
  Tensor sweep(bool forwards) const {
    const int64_t times = emissions.size(0), count = emissions.size(2), side = forwards ? -1 : 1;
    // With two impossible states on each side, every state has the same neighbours.
    const Tensor table = filled({times + 1, emissions.size(1), count + 4}, kImpossible,
                                emissions.dtype(), emissions.device());
    const auto row = [&](int64_t time, int64_t shift) {
      return views::slice(views::select(table, 0, time), 1, 2 + shift, count);
    };
    const Tensor outset = row(forwards ? 0 : times, 0);
    store(outset,
          formula([](Expr old, Expr state, Expr first) { return where(state == first, 0, old); },
                  outset, Operand::coordinate(1), forwards ? Operand(0) : Operand(last_states)));
    const auto advance = [](Expr same, Expr next, Expr beyond, Expr may_skip, Expr emitted,
                            Expr time, Expr length) {
      return where(time < length,
                   log_of_sum(same, next, where(may_skip, beyond, kImpossible)) + emitted, same);
    };
    const Tensor may_skip = views::slice(skips, 1, forwards ? 0 : 2, count);
    for (int64_t step = 0; step < times; ++step) {
      const int64_t time = forwards ? step : times - 1 - step, from = forwards ? time : time + 1;
      store(row(from - side, 0),
            formula(advance, row(from, 0), row(from, side), row(from, 2 * side), may_skip,
                    views::select(emissions, 0, time), time, lengths));
    }
    return views::slice(table, 2, 2, count);
  }

  /// The class of each state, as [time, batch, states], and its log-probability.
  prim::Lookup classes;
  Tensor emissions;
  /// [batch, states + 2]: whether a path may come to a state past the blank before it.
  Tensor skips;
  /// [batch, 1] each.
  Tensor lengths, last_states;
};

Lattice lattice_of(const Tensor& x, const Tensor& targets, const Tensor& lengths,
                   const Tensor& label_counts, int64_t blank) {
  const int64_t batch = x.size(1);
  const bool is_padded = targets.dim() == 2;
  const int64_t longest =
      is_padded ? targets.size(1)
                : std::clamp<int64_t>(amax(label_counts).item<int64_t>(), 0, targets.numel());
  const Tensor starts = is_padded ? unsqueeze(arange(0, batch, 1, kInt64, x.device()) * longest, 1)
                                  : cumsum(label_counts, 0) - label_counts;
  require_all(logical_and(lengths >= 0, lengths <= x.size(0)),
              "ctc_loss: an input length is negative, or more than the input has");
  require_all(logical_and(label_counts >= 0, label_counts <= longest),
              "ctc_loss: a target length is negative, or more than the targets have");

  // Every state that is no label reads a blank, which is put after all the labels.
  const Tensor labels = filled({targets.numel() + 1}, blank, kInt64, x.device());
  copy(views::slice(labels, 0, 0, targets.numel()), views::reshape(targets, {targets.numel()}));
  const Tensor places = empty({batch, 2 * longest + 5}, kInt64, x.device());
  const auto place_of = [](Expr column, Expr start, Expr count, Expr spare) {
    const Expr state = column - 2;
    return where(fmod(state, 2) == 1 && state < 2 * count, start + state / 2, spare);
  };
  store(places, formula(place_of, Operand::coordinate(1), starts, label_counts, targets.numel()));
  const Tensor wide =
      views::reshape(gathered(labels, {kCtcLoss.name, 0, views::reshape(places, {places.numel()})}),
                     places.shape());

  const int64_t count = 2 * longest + 1;
  const prim::Lookup classes{
      kCtcLoss.name, 2, views::expand(views::slice(wide, 1, 2, count), x.shape().with(2, count))};
  return {classes, cast(gathered(x, classes), compute_type(x.dtype())),
          views::slice(wide, 1, 2, count + 2) != views::slice(wide, 1, 0, count + 2), lengths,
          label_counts * 2};
}

/// One loss for each input, as [batch, 1].
Tensor ctc_losses(const Tensor& x, const Lattice& lattice, bool zero_infinity) {
  const Tensor forwards = lattice.sweep(true), ends = views::select(forwards, 0, x.size(0));
  const auto end_at = [&](const Tensor& states) {
    return gathered(ends, {kCtcLoss.name, 1, states});
  };
  const auto total = [](Expr on_blank, Expr on_label, Expr last) {
    return -log_of_sum(on_blank, where(last > 0, on_label, kImpossible), kImpossible);
  };
  const Tensor losses = map(total, end_at(lattice.last_states),
                            end_at(clamp(lattice.last_states - 1, 0)), lattice.last_states);

  const auto backward = [=, saved = save(x)](const Tensor& grad) {
    const Tensor input = saved.get(),
                 visits = filled(input.shape(), 0, losses.dtype(), input.device());
    const auto share = [](Expr ahead, Expr behind, Expr emitted, Expr loss) {
      return where(emitted == kImpossible, 0, exp(ahead + behind - emitted + loss));
    };
    scatter_add_into(
        visits, lattice.classes,
        map(share, views::slice(forwards, 0, 1, input.size(0)),
            views::slice(lattice.sweep(false), 0, 0, input.size(0)), lattice.emissions, losses));
    // As in PyTorch, this has the probabilities added, which `log_softmax` would take off again.
    const auto slope = [](Expr v, Expr visited, Expr g, Expr loss, Expr time, Expr length,
                          Expr zeroes) {
      return where(time >= length || (zeroes && loss == -kImpossible), 0, g * (exp(v) - visited));
    };
    return map(slope, input, visits, grad, losses, Operand::coordinate(0), lattice.lengths,
               zero_infinity);
  };
  const auto shown = [](Expr loss, Expr zeroes) {
    return where(zeroes && loss == -kImpossible, 0, loss);
  };
  return record(kCtcLoss.name, map(shown, losses, zero_infinity), {x}, backward);
}

}  // namespace

Tensor ctc_loss(const Tensor& log_probabilities, const Tensor& targets, const Tensor& input_lengths,
                const Tensor& target_lengths, const CtcOptions& options) {
  kCtcLoss.check_floating(log_probabilities);
  const bool is_batched = log_probabilities.dim() != 2;
  const Tensor x = is_batched ? log_probabilities : unsqueeze(log_probabilities, 1);
  MEZZO_CHECK(x.dim() == 3 && x.numel() > 0 && options.blank >= 0 && options.blank < x.size(2),
              "ctc_loss: expected [time, batch, classes] with the blank ", options.blank,
              " among the classes, but got shape ", log_probabilities.shape());
  const int64_t batch = x.size(1);
  MEZZO_CHECK(input_lengths.numel() == batch && target_lengths.numel() == batch &&
                  (targets.dim() == 1 || (targets.dim() == 2 && targets.size(0) == batch)),
              "ctc_loss: targets ", targets.shape(), ", input_lengths ", input_lengths.shape(),
              " and target_lengths ", target_lengths.shape(), " do not fit a batch of ", batch);
  MEZZO_CHECK_AS(ValueError, options.reduction != LossReduction::kBatchMean,
                 "ctc_loss: reduction must be 'none', 'mean' or 'sum'");
  const auto as_column = [&](const Tensor& lengths) {
    check_index_dtype(kCtcLoss.name, lengths);
    return views::reshape(copy_of(on_device(lengths, x.device()), kInt64), {batch, 1});
  };
  const Tensor label_counts = as_column(target_lengths);
  const Lattice lattice = lattice_of(x, on_device(targets, x.device()), as_column(input_lengths),
                                     label_counts, options.blank);
  const Tensor losses = ctc_losses(x, lattice, options.zero_infinity);
  const DType dtype = kCtcLoss.dtype_for(x);
  if (options.reduction == LossReduction::kNone)
    return view(losses, is_batched ? Shape{batch} : Shape()).to(dtype);
  return (options.reduction == LossReduction::kSum ? sum(losses)
                                                   : mean(losses / clamp(label_counts, 1)))
      .to(dtype);
}

}  // namespace mezzo
