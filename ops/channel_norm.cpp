#include "mezzo/ops/channel_norm.h"

#include <limits>

#include "mezzo/core/views.h"
#include "mezzo/ops/op.h"
#include "mezzo/ops/rows.h"

namespace mezzo {
namespace {

const Op kBatchNorm("batch_norm"), kInstanceNorm("instance_norm"), kGroupNorm("group_norm");

/// The input seen as [batch, groups, channels of a group, ...]. The volume is summed channel by
/// channel, which is fast in any memory order, and only those small sums are joined into groups.
struct Grouping {
  Grouping(const Tensor& x, int64_t groups, bool across_batch) : split(x.shape().with(1, groups)) {
    split.insert(2, groups > 0 ? x.size(1) / groups : 1);
    channel = Shape::filled(split.size(), 1).with(1, groups).with(2, split[2]);
    cell = across_batch ? channel : channel.with(0, split[0]);
    group = cell.with(2, 1);
    count = static_cast<double>(group.numel() > 0 ? x.numel() / group.numel() : 0);
  }

  Tensor of(const Tensor& volume) const { return views::reshape(volume, split); }
  Operand per_channel(const Tensor& vector, Scalar fallback = 0) const {
    return vector.defined() ? Operand(views::reshape(vector, channel)) : Operand(fallback);
  }
  /// Sums of cells, weighted and joined into sums of groups.
  Tensors joined(const Tensors& sums, const Operand& weight) const {
    const auto weighted = [](Expr a, Expr b, Expr w) { return std::array{a * w, b * w}; };
    return sums_to(group, formula(weighted, sums[0], sums[1], weight));
  }

  /// The shapes of the input, of a parameter, of the sums of the volume, and of the statistics.
  Shape split, channel, cell, group;
  /// The elements behind each statistic.
  double count;
};

/// The averages of x - shift and of its square. With a shift that is one of the values, one pass
/// gives an accurate variance even where the mean dwarfs it.
struct Moments {
  Operand shift, first, second;
};

std::array<Expr, 2> mean_and_variance(const Expr& shift, const Expr& first, const Expr& second) {
  return {shift + first, maximum(second - first * first, 0)};
}

Moments measure(const Tensor& x, const Grouping& grouping) {
  const Operand shift = x.numel() > 0 ? Operand(views::corner(x, grouping.group)) : Operand(0);
  const auto powers = [](Expr v, Expr s) { return std::array{v - s, (v - s) * (v - s)}; };
  Tensors sums = sums_to(grouping.cell, formula(powers, x, shift), 1 / grouping.count);
  if (grouping.group != grouping.cell) sums = grouping.joined(sums, 1);
  return {shift, sums[0], sums[1]};
}

/// For each cell: the output is (x - mean) * gain + bias, where gain = inverse_deviation * weight.
struct Coefficients {
  Tensor mean, inverse_deviation, gain;
};

std::array<Expr, 3> coefficients(const std::array<Expr, 2>& statistics, const Expr& weight,
                                 const Expr& eps) {
  const Expr inverse = 1 / sqrt(statistics[1] + eps);
  return {statistics[0], inverse, inverse * weight};
}

/// `correction` makes the variance unbiased, and `limit` is the most that the buffers hold.
std::array<Expr, 2> moved(const std::array<Expr, 2>& statistics, const Expr& mean,
                          const Expr& variance, const Expr& rate, const Expr& correction,
                          const Expr& limit) {
  const Expr new_mean = (1 - rate) * mean + rate * statistics[0];
  const Expr new_variance = (1 - rate) * variance + rate * statistics[1] * correction;
  const Expr sound = abs(new_mean) <= limit && new_variance <= limit;
  return {where(sound, new_mean, mean), where(sound, new_variance, variance)};
}

double limit_of(const RunningStatistics& running) {
  constexpr double kLargestFloat16 = 65504, kLargestBFloat16 = 0x1.FEp127;
  const DType narrowest = std::min(running.mean.dtype(), running.variance.dtype());
  if (is_half(narrowest)) return narrowest == kFloat16 ? kLargestFloat16 : kLargestBFloat16;
  return narrowest == kFloat32 ? std::numeric_limits<float>::max()
                               : std::numeric_limits<double>::max();
}

Coefficients find_coefficients(const Tensor& x, const Grouping& grouping, const Operand& weight,
                               const RunningStatistics& running, bool from_input, double eps) {
  const DType wide = compute_type(x.dtype());
  Tensors found(3);
  for (Tensor& values : found) values = empty(grouping.cell, wide, x.device());
  const auto find = [&](Tensors outputs, Formula values) {
    values.compute = wide;
    store(std::move(outputs), std::move(values));
    return Coefficients{found[0], found[1], found[2]};
  };
  const Operand mean = grouping.per_channel(running.mean),
                variance = grouping.per_channel(running.variance);
  if (!from_input) {
    const auto stored = [](Expr m, Expr v, Expr w, Expr e) { return coefficients({m, v}, w, e); };
    return find(found, formula(stored, mean, variance, weight, eps));
  }

  const auto [shift, first, second] = measure(x, grouping);
  const double correction = grouping.count / (grouping.count - 1);
  const Operand batches = Operand::optional(running.batches, 1);
  if (running.mean.defined() && grouping.cell == grouping.channel) {
    const auto with_update = [](Expr s, Expr a, Expr b, Expr w, Expr e, Expr m, Expr v,
                                Expr momentum, Expr n, Expr c, Expr limit) {
      const auto statistics = mean_and_variance(s, a, b);
      const auto [centre, inverse, gain] = coefficients(statistics, w, e);
      const auto [new_mean, new_variance] = moved(statistics, m, v, momentum / n, c, limit);
      return std::array{centre, inverse, gain, new_mean, new_variance};
    };
    return find({found[0], found[1], found[2], mean.tensor, variance.tensor},
                formula(with_update, shift, first, second, weight, eps, mean, variance,
                        running.momentum, batches, correction, limit_of(running)));
  }
  if (running.mean.defined() && x.numel() > 0) {
    const auto each = [](Expr s, Expr a, Expr b) { return mean_and_variance(s, a, b); };
    const Tensors averages = sums_to(grouping.channel, formula(each, shift, first, second),
                                     1 / static_cast<double>(x.size(0)));
    const auto update = [](Expr a, Expr b, Expr m, Expr v, Expr momentum, Expr n, Expr c,
                           Expr limit) { return moved({a, b}, m, v, momentum / n, c, limit); };
    store({mean.tensor, variance.tensor},
          formula(update, averages[0], averages[1], mean, variance, running.momentum, batches,
                  correction, limit_of(running)));
  }
  const auto measured = [](Expr s, Expr a, Expr b, Expr w, Expr e) {
    return coefficients(mean_and_variance(s, a, b), w, e);
  };
  return find(found, formula(measured, shift, first, second, weight, eps));
}

/// The gradients of the input, the weight and the bias.
Tensors gradients(const Tensor& input, const Tensor& grad, const Tensor& weight,
                  const Grouping& grouping, const Coefficients& used, bool from_input,
                  const Needs& needs) {
  const Tensor x = grouping.of(input), g = grouping.of(grad);
  Tensors grads(3), sums;
  if (from_input || needs[1] || needs[2]) {
    const auto terms = [](Expr v, Expr d, Expr m, Expr r) {
      return std::array{d * (v - m) * r, d};
    };
    sums = sums_to(grouping.cell, formula(terms, x, g, used.mean, used.inverse_deviation));
  }
  if (needs[1] || needs[2]) {
    const auto both = [](Expr a, Expr b) { return std::array{a, b}; };
    const Tensors totals = grouping.cell == grouping.channel
                               ? sums
                               : sums_to(grouping.channel, formula(both, sums[0], sums[1]));
    for (int i : {0, 1}) grads[i + 1] = views::reshape(totals[i], {input.size(1)});
  }
  if (!needs[0]) return grads;

  Formula values;
  if (!from_input) {
    values = formula([](Expr d, Expr k) { return d * k; }, g, used.gain);
  } else if (grouping.cell == grouping.group) {
    const auto remainder = [](Expr v, Expr d, Expr m, Expr r, Expr k, Expr b, Expr a, Expr share) {
      return k * (d - (a + (v - m) * r * b) * share);
    };
    values = formula(remainder, x, g, used.mean, used.inverse_deviation, used.gain, sums[0],
                     sums[1], 1 / grouping.count);
  } else {
    // The weight varies within a group, so it goes inside the sums.
    sums = grouping.joined(sums, grouping.per_channel(weight, 1));
    const auto remainder = [](Expr v, Expr d, Expr m, Expr r, Expr k, Expr b, Expr a, Expr share) {
      return k * d - r * (a + (v - m) * r * b) * share;
    };
    values = formula(remainder, x, g, used.mean, used.inverse_deviation, used.gain, sums[0],
                     sums[1], 1 / grouping.count);
  }
  grads[0] = empty_like(input);
  store(grouping.of(grads[0]), std::move(values));
  return grads;
}

void check_inputs(const Op& op, const Tensor& x, std::initializer_list<Tensor> vectors) {
  op.check_floating(x);
  MEZZO_CHECK(x.dim() >= 2, op.name, ": expected [batch, channels, ...], but got ", x.shape());
  for (const Tensor& vector : vectors) {
    if (!vector.defined()) continue;
    op.check_floating(vector);
    check_same_device(op.name, {x, vector});
    MEZZO_CHECK(vector.shape() == Shape{x.size(1)}, op.name, ": input ", x.shape(), " has ",
                x.size(1), " channels, but a parameter or running statistic has shape ",
                vector.shape());
  }
}

Tensor channel_norm(const Op& op, const Tensor& x, const Grouping& grouping,
                    const RunningStatistics& running, const Tensor& weight, const Tensor& bias,
                    bool from_input, double eps) {
  const Tensor volume = grouping.of(x), y = empty_like(x);
  const Coefficients used = find_coefficients(volume, grouping, grouping.per_channel(weight, 1),
                                              running, from_input, eps);
  store(grouping.of(y), formula([](Expr v, Expr m, Expr k, Expr b) { return (v - m) * k + b; },
                                volume, used.mean, used.gain, grouping.per_channel(bias)));
  return record(op.name, y, {x, weight, bias},
                [=, x = save(x), weight = save(weight)](const Tensor& grad, const Needs& needs) {
                  return gradients(x.get(), grad, weight.get(), grouping, used, from_input, needs);
                });
}

Tensor norm_of_each_channel(const Op& op, const Tensor& x, const RunningStatistics& running,
                            const Tensor& weight, const Tensor& bias, bool from_input, double eps) {
  check_inputs(op, x, {weight, bias, running.mean, running.variance});
  MEZZO_CHECK_AS(ValueError,
                 running.mean.defined() == running.variance.defined() &&
                     (from_input || running.mean.defined()),
                 op.name, ": running_mean and running_var go together, and evaluation needs them");
  const Grouping grouping(x, x.size(1), &op == &kBatchNorm || !from_input);
  MEZZO_CHECK_AS(ValueError, !from_input || grouping.count != 1, op.name,
                 ": training needs more than 1 value per channel, but the input is ", x.shape());
  return channel_norm(op, x, grouping, running, weight, bias, from_input, eps);
}

}  // namespace

Tensor batch_norm(const Tensor& x, const RunningStatistics& running, const Tensor& weight,
                  const Tensor& bias, bool training, double eps) {
  return norm_of_each_channel(kBatchNorm, x, running, weight, bias, training, eps);
}

Tensor instance_norm(const Tensor& x, const RunningStatistics& running, const Tensor& weight,
                     const Tensor& bias, bool use_input_stats, double eps) {
  return norm_of_each_channel(kInstanceNorm, x, running, weight, bias, use_input_stats, eps);
}

Tensor group_norm(const Tensor& x, int64_t groups, const Tensor& weight, const Tensor& bias,
                  double eps) {
  check_inputs(kGroupNorm, x, {weight, bias});
  MEZZO_CHECK(groups > 0 && x.size(1) % groups == 0, "group_norm: the ", x.size(1),
              " channels of input ", x.shape(), " do not divide into ", groups, " groups");
  return channel_norm(kGroupNorm, x, Grouping(x, groups, false), {}, weight, bias, true, eps);
}

}  // namespace mezzo
