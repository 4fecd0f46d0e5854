// Fits a line on several ranks, and prints it from each.
//
//     mezzo launch --nproc 2 train_ranks

#include <iostream>

#include "mezzo/capture/capture.h"
#include "mezzo/nn/linear.h"
#include "mezzo/ops/arithmetic.h"
#include "mezzo/ops/loss.h"
#include "mezzo/ops/random.h"
#include "mezzo/optim/sgd.h"
#include "mezzo/parallel/distributed_data_parallel.h"

int main() try {
  using namespace mezzo;
  const auto group = parallel::init_process_group();
  manual_seed(group->rank());

  const auto line = std::make_shared<nn::Linear>(1, 1);
  line->to(group->device());
  parallel::DistributedDataParallel model(line);
  optim::SGD optimizer(model.parameters(), {.lr = 0.1, .momentum = 0.5});

  const auto step = capture([&](const Tensor& x) {
    optimizer.zero_grad();
    mse_loss(model(x), 3 * x + 1).backward();
    optimizer.step();
  });
  // The ranks have unequal amounts of data, so each joins the others when it has run out.
  for (int i = 0; i < 50 + group->rank(); ++i) step(randn({16, 1}).to(group->device()));
  model.join(optimizer);

  std::cout << concat("y = ", line->weight.item<float>(), " x + ", line->bias.item<float>(), '\n');
  parallel::destroy_process_group();
} catch (const std::exception& error) {
  std::cerr << "train_ranks: " << error.what() << '\n';
  return 1;
}
