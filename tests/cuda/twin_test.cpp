// Each CUDA kernel against its CPU twin, at sizes that reach its different paths.

#include "mezzo/core/dispatch.h"
#include "mezzo/core/map.h"
#include "mezzo/core/modes.h"
#include "mezzo/core/views.h"
#include "mezzo/nn/clip.h"
#include "mezzo/ops/cross_entropy.h"
#include "mezzo/ops/embedding.h"
#include "mezzo/ops/matmul.h"
#include "mezzo/ops/recurrent.h"
#include "mezzo/optim/adam.h"
#include "mezzo/tests/cuda/twins.h"

namespace mezzo::testing {
namespace {

TEST(CudaTwin, EveryOpcode) {
  for (DType compute : {kFloat32, kFloat64, kInt64}) {
    std::vector<Expr> results;
    for (auto code = static_cast<int>(Opcode::kNeg); code <= static_cast<int>(Opcode::kWhere);
         ++code) {
      const auto opcode = static_cast<Opcode>(code);
      const bool bitwise = opcode >= Opcode::kBitAnd && opcode <= Opcode::kBitXor;
      const bool real = (opcode >= Opcode::kExp && opcode <= Opcode::kNormalCdf) ||
                        opcode == Opcode::kAtan2 || opcode == Opcode::kAsFloat16 ||
                        opcode == Opcode::kAsBFloat16;
      // The normal variate has a narrow domain, and is checked with the noise.
      if ((compute == kInt64 ? real : bitwise) || opcode == Opcode::kBoxMuller) continue;
      const std::vector<Expr> arguments = {Expr::input(0), Expr::input(1), 3};
      results.emplace_back(opcode,
                           std::vector(arguments.begin(), arguments.begin() + arity(opcode)));
    }
    const auto values = [&] {
      return (randint(-8, 8, {1003}) / (compute == kInt64 ? 1 : 4)).to(compute);
    };
    expect_twins({values(), values()}, tolerance_of(compute), [&](const Tensors& x) {
      Tensors outputs;
      for (size_t i = 0; i < results.size(); ++i) outputs.push_back(empty_like(x[0]));
      store(outputs, {&Program::compile(results), compute, {x[0], x[1]}});
      return outputs;
    });
  }
}

TEST(CudaTwin, MapsOverEveryDTypeAndLayout) {
  for (DType dtype : kAllDTypes) {
    expect_twins({randint(0, 9, {6, 35, 650}).to(dtype)}, 0, [](const Tensors& x) {
      const Tensor flat = x[0].flatten();
      return Tensors{x[0] * x[0][0][0], flat.narrow(0, 1, 9999) * flat.narrow(0, 0, 9999),
                     packed(x[0].permute({2, 0, 1}), kBFloat16),
                     zero_padded(x[0], {6, 35, 656}, kFloat16), copy_of(views::flip(x[0], 2))};
    });
  }
}

TEST(CudaTwin, NoiseAndCoordinates) {
  expect_twins({randn({33, 650}).to(kFloat16)}, 1e-3, [](const Tensors& x) {
    const Device device = x[0].device();
    return Tensors{dropout(x[0]),
                   dropout(x[0].transpose(0, 1)),
                   dropout(x[0].narrow(1, 0, 640)),
                   randn({999}, kFloat64, device),
                   randint(-5, int64_t{1} << 40, {999}, kInt64, device),
                   arange(3, 900, 7, {}, device)};
  });
}

TEST(CudaTwin, ReductionsOfEveryShape) {
  const std::vector<std::pair<Shape, Shape>> cases = {
      {{1 << 20}, {0}},       {{70001, 3}, {0}},   {{70001, 3}, {1}},
      {{5, 100003}, {1}},     {{1120, 1000}, {0}}, {{9, 130, 7, 33}, {0, 2, 3}},
      {{9, 130, 7, 32}, {1}}, {{4, 0}, {1}}};
  for (const auto& [shape, dims] : cases) {
    expect_twins({randint(-4, 5, shape).to(kFloat16)}, 1e-6, [&dims = dims](const Tensors& x) {
      Tensors results = {mean(x[0], dims, false, kFloat32), sum(x[0] > 0, dims)};
      if (x[0].numel() > 0)
        results.insert(results.end(), {amax(x[0], dims), argmin(x[0], dims[0])});
      return results;
    });
  }
}

TEST(CudaTwin, ExtremesFindNaN) {
  const Tensor values = randn({3, 50000});
  fill_(values[1].narrow(0, 41234, 2), std::nan(""));
  expect_twins({values}, 0, [](const Tensors& x) {
    return Tensors{amin(x[0], {1}), argmax(x[0], 1), all(x[0] == x[0], {1})};
  });
}

TEST(CudaTwin, EmbeddingAndCrossEntropy) {
  for (const auto& [dtype, classes] :
       {std::pair(kFloat16, 10000), {kBFloat16, 30522}, {kFloat32, 3}, {kFloat64, 77}}) {
    const Tensor targets = randint(0, classes, {40});
    fill_(targets[3], -100);
    expect_twins({randn({9, classes}, dtype), randint(0, 9, {40}, kInt32), targets},
                 tolerance_of(dtype), [](const Tensors& x) {
                   const Tensor logits = embedding(x[1], x[0].requires_grad_());
                   return with_gradients(
                       {cross_entropy(logits, x[2]),
                        cross_entropy(logits, x[2], {.reduction = LossReduction::kNone})},
                       {x[0]});
                 });
  }
}

TEST(CudaTwin, ClippingAndUpdatingManyTensors) {
  Tensors inputs;
  for (int i = 0; i < 150; ++i) inputs.push_back(randn({i % 7 == 0 ? 3000 * i : i}));
  expect_twins(inputs, 1e-5, [](const Tensors& x) {
    Tensors results = x;
    for (const Tensor& parameter : x) parameter.set_grad(parameter * 2);
    results.push_back(nn::clip_grad_norm_(x, 1));
    optim::AdamW optimizer(x, {.lr = 0.1, .eps = 1e-3});
    optimizer.step();
    optimizer.step_unless(ones({}, kFloat32, x[0].device()));
    dispatch(prim::Assert{results.back() > 0, "the norm is not positive"});
    return results;
  });
}

TEST(CudaTwin, Gemms) {
  for (DType dtype : {kFloat16, kBFloat16, kFloat32, kFloat64}) {
    const Tensors inputs = {randn({700, 650}, dtype) / 8,   randn({1001, 650}, dtype) / 32,
                            randn({1001}, dtype),           randn({70000, 2, 2}, dtype),
                            randn({1001, 650}, dtype) / 32, randn({600, 650}, dtype) / 8};
    expect_twins(inputs, tolerance_of(dtype), [](const Tensors& x) {
      for (const Tensor& leaf : x) leaf.requires_grad_();
      return with_gradients({linear(x[0], x[1], x[2]), matmul(x[4].narrow(1, 1, 600), x[5]),
                             matmul(x[3], x[3].detach())},
                            x);
    });
  }
}

TEST(CudaTwin, RecurrentLayers) {
  const bool tf32 = allow_tf32().cudnn.exchange(false);
  for (const prim::Cell cell : {prim::Cell::kLstm, prim::Cell::kGru, prim::Cell::kTanh}) {
    for (DType dtype : {kFloat16, kBFloat16, kFloat32, kFloat64}) {
      const int64_t width = 26, rows = prim::RecurrentStack{cell}.gates() * width;
      Tensors inputs = {randn({5, 3, 10}, dtype), randn({2, 3, width}, dtype)};
      for (const Shape& shape : std::vector<Shape>{{rows, 10},
                                                   {rows, width},
                                                   {rows},
                                                   {rows},
                                                   {rows, width},
                                                   {rows, width},
                                                   {rows},
                                                   {rows}}) {
        inputs.push_back(uniform_(empty(shape, dtype), -0.2, 0.2));
      }
      // cuDNN rounds gates and cells to the stack's dtype at each of the five steps.
      expect_twins(inputs, 5 * tolerance_of(dtype), [&](const Tensors& x) {
        for (const Tensor& leaf : x) leaf.requires_grad_();
        const RecurrentResult result =
            recurrent(cell, x[0], {x[1]}, Tensors(x.begin() + 2, x.end()));
        return with_gradients({result.output, result.state.hidden}, x);
      });
    }
  }
  allow_tf32().cudnn = tf32;
}

}  // namespace
}  // namespace mezzo::testing
