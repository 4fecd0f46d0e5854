#include "mezzo/nn/module.h"
#include "mezzo/ops/creation.h"
#include "mezzo/optim/adam.h"
#include "mezzo/tests/support.h"

namespace mezzo::testing {
namespace {

TEST(Optimizer, AMisspeltOptionIsRefused) {
  const Tensor weight = nn::Parameter(ones({2}));
  optim::AdamW optimizer(optim::AdamOptions{});
  EXPECT_EQ(message_of([&] { optimizer.add_param_group({{weight}, {{"weight_decy", 0.0}}}); }),
            "the optimizer has no option 'weight_decy'");
  optimizer.add_param_group({{weight}, {{"weight_decay", 0.0}}});
  optimizer.group(0).options.set("learning_rate", 0.1);
  EXPECT_EQ(message_of([&] { optimizer.step(); }), "the optimizer has no option 'learning_rate'");
}

}  // namespace
}  // namespace mezzo::testing
