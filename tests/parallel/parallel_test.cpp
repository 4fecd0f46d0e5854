#include <thread>

#include "mezzo/capture/capture.h"
#include "mezzo/core/current_gpu.h"
#include "mezzo/nn/linear.h"
#include "mezzo/optim/adam.h"
#include "mezzo/optim/state_dict.h"
#include "mezzo/parallel/data_parallel.h"
#include "mezzo/parallel/distributed_data_parallel.h"
#include "mezzo/parallel/sharding.h"
#include "mezzo/parallel/supervisor.h"
#include "mezzo/tests/support.h"

namespace mezzo::testing {
namespace {

std::shared_ptr<nn::Linear> seeded_layer(Device device) {
  manual_seed(0);
  auto layer = std::make_shared<nn::Linear>(64, 8);
  layer->to(device);
  return layer;
}

MEZZO_ON_EACH_DEVICE(Parallel);

TEST_P(Parallel, ReplicasGiveTheGradientsOfOneDevice) {
  const auto reference = seeded_layer(device());
  parallel::DataParallel model(seeded_layer(device()), {.devices = {device(), device()}});
  const Tensor x = randn({5, 64}).to(device());
  const Tensor y = model(x), expected = (*reference)(x);
  (y * y).sum().backward();
  (expected * expected).sum().backward();
  EXPECT_TRUE(close(y, expected, 1e-5));
  EXPECT_TRUE(close(model.module->weight.grad(), reference->weight.grad(), 1e-5));
}

TEST_P(Parallel, ACapturedStepMakesGradientsInTheirBucket) {
  if (!parallel::has_collective_library(device().type)) GTEST_SKIP() << "no collectives were built";
  const auto group = std::make_shared<parallel::ProcessGroup>(
      parallel::GroupOptions{.placement = parallel::Placement(), .device = device()});
  const auto reference = seeded_layer(device());
  parallel::DistributedDataParallel model(seeded_layer(device()), {.process_group = group});
  const auto step = capture([&](const Tensor& x) {
    model.zero_grad();
    model(x).sum().backward();
  });
  Tensor x;
  for (int i = 0; i < 4; ++i) step(x = randn({5, 64}).to(device()));
  (*reference)(x).sum().backward();

  EXPECT_GT(step.stats().replayed, 0);
  EXPECT_TRUE(close(model.module->weight.grad(), reference->weight.grad(), 1e-5));
  EXPECT_EQ(model.module->weight.grad().storage(), model.module->bias.grad().storage());
  EXPECT_EQ(step.explain().find("map_each"), std::string::npos) << step.explain();

  optim::Adam optimizer(model.parameters());
  parallel::shard_state(optimizer, group);
  optimizer.step();
  EXPECT_NE(message_of([&] { optim::state_dict(optimizer); }).find("sharded"), std::string::npos);
  const io::Value saved = parallel::consolidated_state_dict(optimizer, *group);
  EXPECT_TRUE(
      close(saved["state"][0]["exp_avg"].as<Tensor>(), 0.1 * reference->weight.grad(), 1e-5));
}

/// As a launcher would set them.
parallel::Placement placement_under(const std::map<std::string, std::string>& variables) {
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
  const auto placement = parallel::Placement::from_environment();
  for (const auto& [name, value] : variables) unsetenv(name.c_str());
  return placement.value_or(parallel::Placement());
}

TEST(Placement, TorchrunUnderOneStepForEachNodeUsesTheGivenAddress) {
  const auto placement = placement_under({{"RANK", "2"},
                                          {"WORLD_SIZE", "4"},
                                          {"LOCAL_WORLD_SIZE", "2"},
                                          {"MASTER_ADDR", "gpu03"},
                                          {"SLURM_PROCID", "0"},
                                          {"SLURM_STEP_NUM_TASKS", "1"},
                                          {"SLURM_STEP_NUM_NODES", "1"}});
  EXPECT_EQ(placement.address, "gpu03");
}

TEST(Placement, MpirunsNodesAgreeThoughOnlyTheOthersAreInAStep) {
  std::map<std::string, std::string> job = {{"OMPI_COMM_WORLD_RANK", "0"},
                                            {"OMPI_COMM_WORLD_SIZE", "2"},
                                            {"OMPI_COMM_WORLD_LOCAL_SIZE", "1"},
                                            {"PMIX_NAMESPACE", "77"},
                                            {"SLURM_NODELIST", "gpu[03-04]"}};
  const auto first = placement_under(job);
  job["OMPI_COMM_WORLD_RANK"] = "1";
  job.insert({{"SLURM_PROCID", "0"},
              {"SLURM_STEP_NUM_TASKS", "1"},
              {"SLURM_STEP_NUM_NODES", "1"},
              {"SLURM_STEP_ID", "0"},
              {"SLURM_STEP_NODELIST", "gpu04"}});
  const auto second = placement_under(job);
  EXPECT_EQ(first.address, "gpu03");
  EXPECT_EQ(second.address, "gpu03");
  EXPECT_EQ(first.port, second.port);
}

TEST(Placement, TorchrunJobsOnNeighbouringPortsDoNotCollide) {
  std::set<int> ports = {29500, 29501};
  for (const char* port : {"29500", "29501"}) {
    ports.insert(placement_under({{"RANK", "0"},
                                  {"WORLD_SIZE", "2"},
                                  {"MASTER_PORT", port},
                                  {"TORCHELASTIC_USE_AGENT_STORE", "True"}})
                     .port);
  }
  EXPECT_EQ(ports.size(), 4);
}

TEST(CurrentGpu, IsEachThreadsOwn) {
  const Device other{DeviceType::kCUDA, 3};
  std::jthread([&] {
    choose_gpu_for_thread(other);
    EXPECT_EQ(Device::parse("cuda"), other);
  }).join();
  EXPECT_EQ(Device::parse("cuda"), kCUDA);
}

TEST(Placement, FindsTheFirstNodeOfASlurmList) {
  EXPECT_EQ(parallel::first_slurm_node("gpu[03-05,9],login"), "gpu03");
  EXPECT_EQ(parallel::first_slurm_node("rack[2,4]-node[7-8]"), "rack2-node7");
  EXPECT_EQ(parallel::first_slurm_node("a-1,b-2"), "a-1");
}

}  // namespace
}  // namespace mezzo::testing
