#include "mezzo/ops/ctc_loss.h"

#include <cmath>
#include <limits>

#include "mezzo/autograd/higher_order.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/lookup.h"
#include "mezzo/core/map.h"
#include "mezzo/core/primitives/ctc.h"
#include "mezzo/core/views.h"
#include "mezzo/ops/arithmetic.h"
#include "mezzo/ops/join.h"
#include "mezzo/ops/logic.h"
#include "mezzo/ops/op.h"
#include "mezzo/ops/pad.h"
#include "mezzo/ops/picking.h"
#include "mezzo/ops/reduction.h"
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

constexpr auto kLossOfEnds = [](Expr on_blank, Expr on_label, Expr last, Expr impossible) {
  return -log_of_sum(on_blank, where(last > 0, on_label, impossible), impossible);
};

/// The paths of each input through its states: the target's labels, with blanks around each.
struct Lattice {
  /// The log-probabilities of the paths that reach each state at each time, from the start or from
  /// the end. That is [time + 1, batch, states], of which the spare time is where they set out.
  Tensor sweep(bool forwards) const {
    Tensor table = empty(emissions.shape().with(0, emissions.size(0) + 1), emissions.dtype(),
                         emissions.device());
    dispatch(prim::CtcPaths{forwards, emissions, skips, lengths, last_states, table});
    return table;
  }

  /// A path ends on the last label, or on the blank after it. These are their states, as [batch,
  /// 2].
  prim::Lookup ends() const {
    const auto before = [](Expr last, Expr steps) { return maximum(last - steps, 0); };
    return {
        kCtcLoss.name, 1,
        map(before, views::expand(last_states, {last_states.size(0), 2}), Operand::coordinate(1))};
  }

  /// The class of each state, as [time, batch, states], and its log-probability.
  prim::Lookup classes;
  Tensor emissions;
  /// [batch, states + 2]: whether a path may come to a state past the blank before it.
  Tensor skips;
  /// [batch, 1] each.
  Tensor lengths, last_states;
};

void require_up_to(const Tensor& lengths, int64_t most, const char* message) {
  const auto fits = [](Expr length, Expr limit) { return length >= 0 && length <= limit; };
  dispatch(prim::Assert{
      reduce_to({}, prim::Reduction::kProduct, formula(fits, lengths, most), kBool), message});
}

/// Each row of `targets`, or each run of a vector, has at most `longest` labels.
Lattice lattice_of(const Tensor& x, const Tensor& targets, const Tensor& lengths,
                   const Tensor& label_counts, int64_t longest, int64_t blank) {
  const int64_t batch = x.size(1);
  const bool is_padded = targets.dim() == 2;
  const Operand starts = is_padded ? Operand(0) : cumsum(label_counts, 0) - label_counts;
  require_up_to(lengths, x.size(0),
                "ctc_loss: an input length is negative, or more than the input has");
  require_up_to(label_counts, longest,
                "ctc_loss: a target length is negative, or more than the targets have");

  // Every state that is no label reads a blank, which is put after all the labels.
  const Tensor labels = filled({targets.numel() + 1}, blank, kInt64, x.device());
  copy(views::slice(labels, 0, 0, targets.numel()), views::reshape(targets, {targets.numel()}));
  const Tensor places = empty({batch, 2 * longest + 5}, kInt64, x.device());
  const auto place_of = [](Expr row, Expr column, Expr pitch, Expr start, Expr count, Expr spare) {
    const Expr state = column - 2;
    return where(fmod(state, 2) == 1 && state < 2 * count, row * pitch + start + state / 2, spare);
  };
  store(places, formula(place_of, Operand::coordinate(0), Operand::coordinate(1),
                        is_padded ? longest : 0, starts, label_counts, targets.numel()));
  const Tensor wide =
      views::reshape(gathered(labels, {kCtcLoss.name, 0, views::reshape(places, {places.numel()})}),
                     places.shape());

  const int64_t count = 2 * longest + 1;
  const prim::Lookup classes{
      kCtcLoss.name, 2, views::expand(views::slice(wide, 1, 2, count), x.shape().with(2, count))};
  return {classes, cast(gathered(x, classes), compute_type(x.dtype())),
          packed(views::slice(wide, 1, 2, count + 2) != views::slice(wide, 1, 0, count + 2)),
          packed(lengths), packed(label_counts * 2)};
}

/// A function of `x` that has the same gradient as the losses, made of ops that can be
/// differentiated again. What is impossible is only very unlikely here, as an infinity has no
/// slope.
Tensor composite_losses(const Tensor& x, const Lattice& lattice) {
  static constexpr double kUnlikely = -1e30;
  const int64_t count = lattice.emissions.size(2);
  Tensor paths = empty({x.size(1), count}, lattice.emissions.dtype(), x.device());
  store(paths, formula([](Expr state, Expr other) { return where(state == 0, 0, other); },
                       Operand::coordinate(1), kUnlikely));
  const auto advance = [](Expr same, Expr next, Expr beyond, Expr may_skip, Expr emitted, Expr time,
                          Expr length) {
    const Expr arrived = log_of_sum(same, next, where(may_skip, beyond, kUnlikely));
    return where(time < length, arrived + maximum(emitted, kUnlikely), same);
  };
  const Tensor may_skip = views::slice(lattice.skips, 1, 0, count);
  int64_t time = 0;
  for (const Tensor& emitted : unbind(pick(x, lattice.classes))) {
    const Tensor wide = pad(paths, {2, 0}, PadMode::kConstant, kUnlikely);
    paths =
        autograd::taped_map(advance, paths, narrow(wide, 1, 1, count), narrow(wide, 1, 0, count),
                            may_skip, emitted, time++, lattice.lengths);
  }
  const Tensors ends = split(pick(paths, lattice.ends()), 1, 1);
  const auto probability = [](Expr v, Expr when, Expr length) {
    return where(when < length, exp(v), 0);
  };
  return autograd::taped_map(kLossOfEnds, ends[0], ends[1], lattice.last_states, kUnlikely) +
         autograd::taped_sum(lattice.lengths.shape(),
                             formula(probability, x, Operand::coordinate(0), lattice.lengths));
}

/// One loss for each input, as [batch, 1].
Tensor ctc_losses(const Tensor& x, const Lattice& lattice, bool zero_infinity) {
  const Tensor forwards = lattice.sweep(true),
               ends = gathered(views::select(forwards, 0, x.size(0)), lattice.ends());
  const Tensor losses = map(kLossOfEnds, views::slice(ends, 1, 0, 1), views::slice(ends, 1, 1, 1),
                            lattice.last_states, kImpossible);

  const auto backward = [=, saved = save(x)](const Tensor& grad) {
    if (autograd::tape_backward()) {
      const auto usable = [](Expr g, Expr loss, Expr zeroes) {
        return g * where(loss == -kImpossible, where(zeroes, 0, std::nan("")), 1);
      };
      return autograd::composite_gradient(
          saved.get(), autograd::taped_map(usable, grad, losses, zero_infinity),
          [&](const Tensor& scores) { return composite_losses(scores, lattice); });
    }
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
    const Tensor own = lengths.device() == x.device()
                           ? copy_of(lengths, kInt64)
                           : cast(on_device(lengths, x.device()), kInt64);
    return views::reshape(own, {batch, 1});
  };
  const Tensor label_counts = as_column(target_lengths);
  const int64_t longest =
      targets.dim() == 2
          ? targets.size(1)
          : std::clamp<int64_t>(amax(target_lengths).item<int64_t>(), 0, targets.numel());
  const Lattice lattice = lattice_of(x, on_device(targets, x.device()), as_column(input_lengths),
                                     label_counts, longest, options.blank);
  const Tensor losses = ctc_losses(x, lattice, options.zero_infinity);
  const DType dtype = kCtcLoss.dtype_for(x);
  if (options.reduction == LossReduction::kNone)
    return view(losses, is_batched ? Shape{batch} : Shape()).to(dtype);
  if (options.reduction == LossReduction::kSum) return sum(losses).to(dtype);
  const auto share = [](Expr loss, Expr labels, Expr count) {
    return loss / (maximum(labels, 1) * count);
  };
  return autograd::taped_sum(losses.shape(), {}, formula(share, losses, label_counts, batch),
                             dtype);
}

}  // namespace mezzo
