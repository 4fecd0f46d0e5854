#include "mezzo/io/checkpoint.h"

#include <unistd.h>

#include "mezzo/nn/linear.h"
#include "mezzo/optim/lamb.h"
#include "mezzo/optim/lr_scheduler.h"
#include "mezzo/optim/state_dict.h"
#include "mezzo/tests/support.h"

namespace mezzo::testing {
namespace {

MEZZO_ON_EACH_DEVICE(Checkpoint);

struct Training {
  explicit Training(Device device)
      : weight(nn::Parameter(randn({4, 3}).to(device))),
        optimizer(Tensors{weight}, {.lr = 0.1}),
        schedule(optim::warm_up(2, optim::cosine_decay(6))) {}

  void train(int64_t from, int64_t to) {
    optim::LRScheduler scheduler(optimizer, schedule, from);
    for (; scheduler.last_epoch() < to; scheduler.step()) {
      optimizer.zero_grad();
      (weight * weight * weight).sum().backward();
      optimizer.step();
    }
  }

  Tensor weight;
  optim::LAMB optimizer;
  optim::Schedule schedule;
};

TEST_P(Checkpoint, ResumesTrainingExactly) {
  const auto path = std::filesystem::temp_directory_path() / concat("mezzo-test-", getpid());
  Training first(device()), second(device());
  first.train(0, 4);
  io::save(io::Dict{{"model", io::Dict{{"weight", first.weight}}},
                    {"optimizer", optim::state_dict(first.optimizer)},
                    {"step", 4}},
           path);
  first.train(4, 7);

  const io::Value saved = io::load(path);
  std::filesystem::remove(path);
  const Tensor weight = io::named_tensors(saved["model"]).at(0).second;
  EXPECT_EQ(weight.device(), device());
  copy(second.weight, weight);
  optim::load_state_dict(second.optimizer, saved["optimizer"]);
  second.train(saved["step"].as<int64_t>(), 7);
  EXPECT_TRUE(close(second.weight, first.weight));
  EXPECT_EQ(message_of([&] { saved["step"].as<Tensor>(); }),
            "an integer stands where a tensor is needed");
  EXPECT_EQ(message_of([&] { saved["epoch"]; }), "the key 'epoch' is missing");
}

TEST_P(Checkpoint, KeepsValuesInPyTorchsFormat) {
  const Tensor weight = randn({4, 3}).to(device()).transpose(0, 1);
  std::vector<std::byte> file;
  io::save(io::Dict{{"weight", weight}, {"step", -300}},
           [&](auto bytes) { file.insert(file.end(), bytes.begin(), bytes.end()); },
           {.format = io::Format::kTorch});
  EXPECT_EQ(file.at(0), std::byte{'P'});
  const io::Value saved = io::load(io::open_memory(file));
  EXPECT_EQ(saved["step"].as<int64_t>(), -300);
  EXPECT_EQ(saved["weight"].as<Tensor>().device(), device());
  EXPECT_TRUE(close(saved["weight"].as<Tensor>(), weight));
}

TEST(Save, RefusesWhatCouldNotBeLoaded) {
  const auto message = [](const io::Value& value) {
    return message_of<ValueError>([&] { io::save(value, [](auto) { ADD_FAILURE(); }); });
  };
  EXPECT_EQ(message(io::Dict{{"a", 1}, {"a", 2}}), "save: the key 'a' is repeated");
  EXPECT_EQ(message(io::Dict{{"a", io::List{1, Tensor()}}}),
            "save: the tensor at 'a.1' is undefined");
  EXPECT_EQ(message("\xff"), "save: a string is not valid UTF-8");
}

TEST(Save, LeavesTheOldFileWhenWritingFails) {
  const auto folder = std::filesystem::temp_directory_path() / concat("mezzo-folder-", getpid());
  std::filesystem::create_directory(folder);
  io::save("old", folder / "file");
  const auto half_written = [](const io::Sink& sink) {
    io::save("new", sink);
    fail("the disk is full");
  };
  EXPECT_THROW(io::write_atomically(folder / "file", half_written), Error);
  EXPECT_EQ(io::load(folder / "file").as<std::string>(), "old");
  EXPECT_EQ(std::filesystem::remove_all(folder), 2);
}

TEST(Schedule, FollowsItsCurve) {
  EXPECT_DOUBLE_EQ(optim::step_decay(3, 0.5)(8), 0.25);
  EXPECT_DOUBLE_EQ(optim::exponential_decay(0.5)(3), 0.125);
  EXPECT_DOUBLE_EQ(optim::linear_ramp(0.2, 1, 4)(1), 0.4);
  EXPECT_DOUBLE_EQ(optim::linear_ramp(0.2, 1, 4)(9), 1);
  const optim::Schedule both = optim::warm_up(4, optim::cosine_decay(6, 0.2));
  EXPECT_DOUBLE_EQ(both(1), 0.25);
  EXPECT_DOUBLE_EQ(both(6), 0.8);
  EXPECT_DOUBLE_EQ(both(10), 0.2);
}

}  // namespace
}  // namespace mezzo::testing
