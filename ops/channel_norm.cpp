#include "mezzo/ops/channel_norm.h"

#include "mezzo/autograd/higher_order.h"
#include "mezzo/core/views.h"
#include "mezzo/ops/memory_format.h"
#include "mezzo/ops/norm_gradient.h"
#include "mezzo/ops/op.h"
#include "mezzo/ops/rows.h"
#include "mezzo/ops/view.h"

namespace mezzo {
namespace {

const Op kBatchNorm("batch_norm"), kInstanceNorm("instance_norm"), kGroupNorm("group_norm");

/// The input seen as [batch, groups, channels of a group, ...]. The volume is summed channel by
/// channel, which is fast in any memory order, and only those small sums are joined into groups.
struct Grouping {
  Grouping(const Tensor& x, int64_t groups, bool across_batch) : split(x.shape().with(1, groups)) {
    channel = Shape::filled(split.size(), 1).with(1, groups);
    // With one channel to a group the shape stays the input's, so that its neighbours fuse with it.
    const bool is_split = groups != x.size(1);
    if (is_split) {
      for (Shape* shape : {&split, &channel}) shape->insert(2, x.size(1) / groups);
    }
    cell = across_batch ? channel : channel.with(0, split[0]);
    group = is_split ? cell.with(2, 1) : cell;
    count = static_cast<double>(group.numel() > 0 ? x.numel() / group.numel() : 0);
  }

  Tensor of(const Tensor& volume) const { return views::reshape(volume, split); }
  Operand per_channel(const Tensor& vector, Scalar fallback = 0) const {
    return vector.defined() ? Operand(views::reshape(vector, channel)) : Operand(fallback);
  }
  /// Uninitialised, in the type in which `x` is calculated.
  Tensors new_cells(size_t number, const Tensor& x) const {
    Tensors cells(number);
    for (Tensor& values : cells) values = empty(cell, compute_type(x.dtype()), x.device());
    return cells;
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

/// For each cell. The output is x * gain + offset: a pass over a channels-last volume loads every
/// such operand anew for each element, so they are made as few as can be.
struct Coefficients {
  Tensor mean, inverse_deviation, gain, offset;
};

std::array<Expr, 4> coefficients(const std::array<Expr, 2>& statistics, const Expr& weight,
                                 const Expr& bias, const Expr& eps) {
  const Expr inverse = 1 / sqrt(statistics[1] + eps), gain = inverse * weight;
  return {statistics[0], inverse, gain, bias - statistics[0] * gain};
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
  return std::min(largest_finite(running.mean.dtype()), largest_finite(running.variance.dtype()));
}

Coefficients find_coefficients(const Tensor& x, const Grouping& grouping, const Operand& weight,
                               const Operand& bias, const RunningStatistics& running,
                               bool from_input, double eps) {
  Tensors found = grouping.new_cells(4, x);
  const auto find = [&](Formula values) {
    values.compute = found[0].dtype();
    store(found, std::move(values));
    return Coefficients{found[0], found[1], found[2], found[3]};
  };
  const Operand mean = grouping.per_channel(running.mean),
                variance = grouping.per_channel(running.variance);
  if (!from_input) {
    const auto stored = [](Expr m, Expr v, Expr w, Expr b, Expr e) {
      return coefficients({m, v}, w, b, e);
    };
    return find(formula(stored, mean, variance, weight, bias, eps));
  }

  const auto [shift, first, second] = measure(x, grouping);
  const double correction = grouping.count / (grouping.count - 1);
  const Operand batches = Operand::optional(running.batches, 1);
  if (running.mean.defined() && grouping.cell == grouping.channel) {
    const auto with_update = [](Expr s, Expr m1, Expr m2, Expr w, Expr b, Expr e, Expr m, Expr v,
                                Expr momentum, Expr n, Expr c, Expr limit) {
      const auto statistics = mean_and_variance(s, m1, m2);
      const auto [centre, inverse, gain, offset] = coefficients(statistics, w, b, e);
      const auto [new_mean, new_variance] = moved(statistics, m, v, momentum / n, c, limit);
      return std::array{centre, inverse, gain, offset, new_mean, new_variance};
    };
    found.insert(found.end(), {mean.tensor, variance.tensor});
    return find(formula(with_update, shift, first, second, weight, bias, eps, mean, variance,
                        running.momentum, batches, correction, limit_of(running)));
  }
  if (running.mean.defined() && x.numel() > 0) {
    const auto each = [](Expr s, Expr m1, Expr m2) { return mean_and_variance(s, m1, m2); };
    const Tensors averages = sums_to(grouping.channel, formula(each, shift, first, second),
                                     1 / static_cast<double>(x.size(0)));
    const auto update = [](Expr a, Expr b, Expr m, Expr v, Expr momentum, Expr n, Expr c,
                           Expr limit) { return moved({a, b}, m, v, momentum / n, c, limit); };
    store({mean.tensor, variance.tensor},
          formula(update, averages[0], averages[1], mean, variance, running.momentum, batches,
                  correction, limit_of(running)));
  }
  const auto measured = [](Expr s, Expr m1, Expr m2, Expr w, Expr b, Expr e) {
    return coefficients(mean_and_variance(s, m1, m2), w, b, e);
  };
  return find(formula(measured, shift, first, second, weight, bias, eps));
}

/// For each cell: the input's gradient is grad * gain + x * slope + offset, and the other two are
/// the cell's shares of the parameters' gradients.
struct GradientTerms {
  Tensor slope, offset, of_weight, of_bias;
};

GradientTerms find_gradient_terms(const Tensor& x, const Tensor& grad, const Operand& weight,
                                  const Grouping& grouping, const Coefficients& used) {
  const auto products = [](Expr v, Expr g, Expr m) { return std::array{g * (v - m), g}; };
  const Tensors sums = sums_to(grouping.cell, formula(products, x, grad, used.mean));
  // Where the weight varies within a group, it has to go inside the group's sums.
  const bool alone = grouping.cell == grouping.group;
  const Tensors joined = alone ? sums : grouping.joined(sums, weight);
  const auto terms = [](Expr own, Expr overlap, Expr total, Expr w, Expr m, Expr r, Expr count) {
    const Expr share = -w * r / count, slope = share * (overlap * r) * r;
    return std::array{slope, share * total - slope * m, where(count == 0, 0, own * r)};
  };
  const Tensors found = grouping.new_cells(3, x);
  store(found, formula(terms, sums[0], joined[0], joined[1], alone ? weight : Operand(1), used.mean,
                       used.inverse_deviation, grouping.count));
  return {found[0], found[1], found[2], sums[1]};
}

/// The gradients of the input, the weight and the bias.
Tensors gradients(const Tensor& input, const Tensor& grad, const Tensor& weight,
                  const Grouping& grouping, const Coefficients& used, bool from_input,
                  const Needs& needs) {
  const Tensor x = grouping.of(input), g = grouping.of(grad);
  const bool learns = needs[1] || needs[2];
  GradientTerms terms;
  if (from_input || learns)
    terms = find_gradient_terms(x, g, grouping.per_channel(weight, 1), grouping, used);
  Tensors grads(3);
  if (learns) {
    Tensors totals{terms.of_weight, terms.of_bias};
    const auto both = [](Expr a, Expr b) { return std::array{a, b}; };
    if (grouping.cell != grouping.channel)
      totals = sums_to(grouping.channel, formula(both, totals[0], totals[1]));
    for (int i : {0, 1}) grads[i + 1] = views::reshape(totals[i], {input.size(1)});
  }
  if (needs[0]) {
    const auto whole = [](Expr d, Expr k, Expr v, Expr a, Expr b) { return d * k + (v * a + b); };
    grads[0] = empty_like(input);
    store(grouping.of(grads[0]), from_input
                                     ? formula(whole, g, used.gain, x, terms.slope, terms.offset)
                                     : formula([](Expr d, Expr k) { return d * k; }, g, used.gain));
  }
  return grads;
}

/// The same, for a pass that creates a graph.
Tensors taped_gradients(const Tensor& input, const Tensor& grad, const Tensor& weight,
                        const Grouping& grouping, const Coefficients& used, bool from_input,
                        double eps) {
  using autograd::as_input, autograd::taped_map;
  const Tensor x = reshape_for_reading(as_input(0, input), grouping.split),
               g = reshape_for_reading(grad, grouping.split);
  const Operand gain =
      weight.defined() ? Operand(reshape_for_reading(as_input(1, weight), grouping.channel)) : 1;
  const auto scaled = [](Expr v, Expr m, Expr d, Expr r) { return (v - m) * d * r; };
  const auto [of_input, of_weight] =
      from_input ? taped_norm_gradients(x, g, gain, grouping.group, eps)
                 : TapedNormGradients{taped_map(scaled, g, 0, gain, used.inverse_deviation),
                                      taped_map(scaled, x, used.mean, g, used.inverse_deviation)};
  const auto by_channel = [&](const Tensor& terms) {
    return reshape_for_reading(autograd::taped_sum(grouping.channel, value_of(terms)),
                               {input.size(1)});
  };
  return {reshape_for_reading(of_input, input.shape()), by_channel(of_weight), by_channel(g)};
}

Tensor channel_norm(const Op& op, const Tensor& x, const Grouping& grouping,
                    const RunningStatistics& running, const Tensor& weight, const Tensor& bias,
                    bool from_input, double eps) {
  MEZZO_CHECK_AS(ValueError, eps >= 0, op.name, ": eps must not be negative, but is ", eps);
  const Tensor volume = grouping.of(x), y = in_format_of(empty_like(x, op.dtype_for(x)), x);
  if (&op == &kInstanceNorm) nominally_contiguous(y);
  const Coefficients used = find_coefficients(volume, grouping, grouping.per_channel(weight, 1),
                                              grouping.per_channel(bias), running, from_input, eps);
  store(grouping.of(y),
        formula([](Expr v, Expr k, Expr b) { return v * k + b; }, volume, used.gain, used.offset));
  return record(op.name, y, {x, weight, bias},
                [=, x = save(x), weight = save(weight)](const Tensor& grad, const Needs& needs) {
                  if (autograd::tape_backward())
                    return taped_gradients(x.get(), grad, weight.get(), grouping, used, from_input,
                                           eps);
                  return gradients(x.get(), grad, weight.get(), grouping, used, from_input, needs);
                });
}

Tensor norm_of_each_channel(const Op& op, const Tensor& x, const RunningStatistics& running,
                            const Tensor& weight, const Tensor& bias, bool from_input, double eps) {
  check_channel_norm(op, x, {weight, bias, running.mean, running.variance});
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

void check_channel_norm(const Op& op, const Tensor& x, std::initializer_list<Tensor> vectors) {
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

void follow_batch(const RunningStatistics& running, const Tensor& mean, const Tensor& variance) {
  const auto update = [](Expr a, Expr b, Expr m, Expr v, Expr momentum, Expr n, Expr limit) {
    return moved({a, b}, m, v, momentum / n, 1, limit);
  };
  const Shape& channels = running.mean.shape();
  store({running.mean, running.variance},
        formula(update, views::reshape(mean, channels), views::reshape(variance, channels),
                running.mean, running.variance, running.momentum,
                Operand::optional(running.batches, 1), limit_of(running)));
}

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
  check_channel_norm(kGroupNorm, x, {weight, bias});
  MEZZO_CHECK(groups > 0 && x.size(1) % groups == 0, "group_norm: the ", x.size(1),
              " channels of input ", x.shape(), " do not divide into ", groups, " groups");
  return channel_norm(kGroupNorm, x, Grouping(x, groups, false), {}, weight, bias, true, eps);
}

}  // namespace mezzo
