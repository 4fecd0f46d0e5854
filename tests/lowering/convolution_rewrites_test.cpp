#include "mezzo/lowering/space_to_depth.h"
#include "mezzo/tests/convolutions.h"

namespace mezzo::testing {
namespace {

using prim::Convolution;
using Pass = prim::ConvolutionPass;
using Method = std::function<void(Pass, const Convolution&, const ConvolutionRunner&)>;

Convolution problem(Device device, const Shape& input, const Shape& weight,
                    const prim::ConvolutionGeometry& geometry) {
  return convolution_of(input, weight, geometry, kFloat64, device);
}

void expect_same_results(const Convolution& original, const Method& method) {
  for (Pass pass : kConvolutionPasses) {
    Convolution c = original;
    c.result(pass) = copy_of(original.result(pass));
    method(pass, c, [&](const Convolution& other) { dispatch_pass(pass, other); });
    dispatch_pass(pass, original);
    EXPECT_TRUE(close(c.result(pass), original.result(pass), 1e-9)) << describe(pass, c);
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

TEST(ConvolutionRewrite, HoldsOverRandomGeometry) {
  constexpr int kEach = 25;
  std::seed_seq seed{8};
  std::mt19937 random(seed);
  std::map<std::string, int> tested;
  for (int i = 0; i < 600; ++i) {
    const Convolution c = random_convolution(random, true, kFloat64);
    const auto test = [&](const char* name, const auto& rewrite) {
      if (c.multiplications() > 1'000'000 || ++tested[name] > kEach) return;
      SCOPED_TRACE(name);
      expect_same_results(c, [&](const auto&... arguments) { rewrite.run(arguments...); });
    };
    for (const ConvolutionRewrite& rewrite : rewrites_of(c, 8)) test(rewrite.name, rewrite);
    if (const auto rewrite = SpaceToDepth::of(c, 8)) test("space-to-depth", *rewrite);
  }
  EXPECT_EQ(tested.size(), 4);
  for (const auto& [name, count] : tested) EXPECT_GE(count, 10) << name;
}

TEST_P(ConvolutionRewrites, LargePatchesBecomeChannels) {
  // Some rows and columns lie outside all patches.
  const Convolution c =
      problem(device(), {2, 3, 1, 20, 23}, {5, 3, 1, 9, 10}, {{1, 9, 11}, {0, 0, 0}, {1, 1, 1}});
  const std::optional<SpaceToDepth> rewrite = SpaceToDepth::of(c, 8);
  ASSERT_TRUE(rewrite);
  EXPECT_EQ(rewrite->weight, (Shape{5, 272, 1, 1, 1}));
  expect_same_results(c, [&](const auto&... arguments) { rewrite->run(arguments...); });
}

TEST_P(ConvolutionRewrites, PointwiseIsAGemm) {
  expect_same_results(
      problem(device(), {2, 5, 2, 3, 4}, {7, 5, 1, 1, 1}, {{1, 1, 1}, {0, 0, 0}, {1, 1, 1}}),
      [](Pass pass, const Convolution& c, const ConvolutionRunner&) { run_as_gemm(pass, c); });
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
