#include "mezzo/core/convolution_rewrites.h"

#include "mezzo/core/channels_last.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/tests/support.h"

namespace mezzo::testing {
namespace {

using prim::Convolution;
using Pass = prim::ConvolutionPass;
using Method = std::function<void(Pass, const Convolution&, const ConvolutionRunner&)>;

void run_directly(Pass pass, const Convolution& c) {
  if (pass == Pass::kOutput) dispatch(prim::Convolve<Pass::kOutput>{c});
  if (pass == Pass::kInputGradient) dispatch(prim::Convolve<Pass::kInputGradient>{c});
  if (pass == Pass::kWeightGradient) dispatch(prim::Convolve<Pass::kWeightGradient>{c});
}

Convolution problem(Device device, const Shape& input, const Shape& weight,
                    const prim::ConvolutionGeometry& geometry) {
  Shape output = input.with(1, weight[0]);
  for (int a = 0; a < prim::kVolumeAxes; ++a) {
    const int64_t reach = (weight[a + 2] - 1) * geometry.dilation[a] + 1;
    output[a + 2] = (input[a + 2] + 2 * geometry.padding[a] - reach) / geometry.stride[a] + 1;
  }
  const auto random = [&](const Shape& shape) {
    return channels_last::packed(randn(shape, kFloat64, device), kFloat64);
  };
  return {random(input), random(weight), random(output), geometry};
}

void expect_same_results(const Convolution& original, const Method& method) {
  for (Pass pass : {Pass::kOutput, Pass::kInputGradient, Pass::kWeightGradient}) {
    Convolution c = original;
    c.result(pass) = copy_of(original.result(pass));
    method(pass, c, [&](const Convolution& other) { run_directly(pass, other); });
    run_directly(pass, original);
    EXPECT_TRUE(close(c.result(pass), original.result(pass), 1e-9))
        << "pass " << static_cast<int>(pass) << " with weight " << c.weight.shape();
  }
}

MEZZO_ON_EACH_DEVICE(ConvolutionRewrites);

TEST_P(ConvolutionRewrites, KeepEveryPass) {
  const Shape ones{1, 1, 1};
  const std::vector<std::pair<Convolution, size_t>> cases = {
      {problem(device(), {2, 4, 3, 4, 16}, {4, 4, 3, 3, 3}, {ones, ones, ones}), 2},
      {problem(device(), {1, 3, 2, 5, 24}, {16, 3, 1, 3, 7}, {{1, 2, 2}, {0, 1, 3}, ones}), 2},
      {problem(device(), {1, 2, 2, 3, 8}, {6, 2, 2, 2, 4}, {{2, 1, 2}, ones, ones}), 2},
      {problem(device(), {1, 8, 1, 1, 12}, {8, 8, 1, 1, 3}, {ones, {0, 0, 5}, {1, 1, 5}}), 1},
      {problem(device(), {2, 18, 3, 3, 5}, {1, 18, 3, 3, 3}, {ones, {0, 0, 0}, ones}), 1},
      {problem(device(), {2, 48, 1, 4, 5}, {72, 4, 1, 3, 3}, {ones, {0, 1, 1}, ones, 12}), 1},
      {problem(device(), {1, 64, 1, 3, 3}, {64, 1, 1, 3, 3}, {ones, {0, 1, 1}, ones, 64}), 1},
      {problem(device(), {1, 32, 1, 3, 4}, {32, 32, 1, 3, 3}, {ones, {0, 1, 1}, ones}), 0}};
  for (const auto& [convolution, count] : cases) {
    const std::vector<ConvolutionRewrite> rewrites = rewrites_of(convolution, 8);
    EXPECT_EQ(rewrites.size(), count) << convolution.weight.shape();
    for (const ConvolutionRewrite& rewrite : rewrites)
      expect_same_results(convolution, std::bind_front(&ConvolutionRewrite::run, rewrite));
  }
}

TEST_P(ConvolutionRewrites, PointwiseIsAProduct) {
  expect_same_results(
      problem(device(), {2, 5, 2, 3, 4}, {7, 5, 1, 1, 1}, {{1, 1, 1}, {0, 0, 0}, {1, 1, 1}}),
      [](Pass pass, const Convolution& c, const ConvolutionRunner&) { run_as_product(pass, c); });
}

TEST_P(ConvolutionRewrites, PiecesAddUpToTheWhole) {
  const Convolution whole =
      problem(device(), {3, 4, 5, 6, 7}, {6, 2, 3, 2, 3}, {{1, 3, 2}, {1, 3, 2}, {1, 1, 2}, 2});
  for (int64_t most : {1000, 300, 130}) {
    expect_same_results(whole, [&](Pass pass, const Convolution& c, const ConvolutionRunner& run) {
      run_in_pieces(pass, c, most, [&](const Convolution& piece) {
        EXPECT_LE(std::max(piece.input.numel(), piece.output.numel()), most);
        run(piece);
      });
    });
  }
}

}  // namespace
}  // namespace mezzo::testing
