#include <unistd.h>

#include "mezzo/mezzo.h"
#include "mezzo/tests/support.h"

namespace mezzo::testing {
namespace {

/// Its samples draw noise, as augmentation does.
struct Noisy {
  int64_t size() const { return 10; }
  data::Example get(int64_t index) const {
    MEZZO_CHECK(index != broken, "sample ", index, " is unreadable");
    return {rand({2}) + index, tensor(index)};
  }
  int64_t broken = -1;
};

data::Indices labels_of_a_pass(auto& loader) {
  Tensors labels;
  for (auto& batch : loader) labels.push_back(batch.target);
  return to_vector<int64_t>(cat(labels));
}

struct ScratchFile {
  ~ScratchFile() { std::remove(path.c_str()); }
  std::string path = concat(::testing::TempDir(), "mezzo_run_", getpid());
};

MEZZO_ON_EACH_DEVICE(Training);

TEST_P(Training, BatchesDoNotDependOnWorkers) {
  data::DataLoader plain(Noisy(), {.batch_size = 4, .shuffle = true, .seed = 1});
  data::DataLoader threaded(
      Noisy(), {.batch_size = 4, .shuffle = true, .workers = 3, .device = device(), .seed = 1});
  EXPECT_EQ(plain.size(), 3);
  for (int i = 0; i < 7; ++i) {
    const auto [x, labels] = threaded.next();
    EXPECT_EQ(x.device(), device());
    EXPECT_EQ(x.shape(), Shape({i % 3 == 2 ? 2 : 4, 2}));
    EXPECT_TRUE(close(x.cpu(), plain.next().data));
    EXPECT_TRUE(close(x.select(1, 0).to(kLong), labels));
  }
  EXPECT_EQ(default_generator(kCPU).draws(), 0);
}

TEST(DataLoader, EachLoopIsANewWholeEpoch) {
  data::DataLoader loader(Noisy(), {.batch_size = 3, .shuffle = true, .workers = 2});
  EXPECT_EQ(loader.begin()->data.size(0), 3);
  const data::Indices first = labels_of_a_pass(loader), second = labels_of_a_pass(loader);
  EXPECT_NE(first, second);
  EXPECT_TRUE(std::ranges::is_permutation(first, to_vector<int64_t>(arange(10))));
  EXPECT_TRUE(std::ranges::is_permutation(first, second));
  data::DataLoader whole_batches(Noisy(), {.batch_size = 4, .drop_last = true});
  EXPECT_EQ(labels_of_a_pass(whole_batches), to_vector<int64_t>(arange(8)));
}

TEST(DataLoader, ErrorsReachTheCaller) {
  data::DataLoader loader(Noisy{5}, {.batch_size = 4, .workers = 2});
  loader.next();
  EXPECT_EQ(message_of([&] { loader.next(); }), "sample 5 is unreadable");
  EXPECT_THROW(data::DataLoader(Noisy(), {.batch_size = 0}), ValueError);
  EXPECT_THROW(data::DataLoader(Noisy(), {.batch_size = 11, .drop_last = true}).next(), Error);
  EXPECT_THROW(data::TensorDataset(ones({2}), ones({3})), ValueError);
  const auto ragged = [](const data::Example& x) { return ones({x.target.item<int64_t>()}); };
  data::DataLoader uneven(data::Transformed{Noisy(), ragged}, {.batch_size = 2});
  EXPECT_NE(message_of([&] { uneven.next(); }).find("shapes [0] and [1]"), std::string::npos);
}

TEST(DataLoader, AForkedChildDropsWorkersAndCannotUseThem) {
  std::optional loader(data::DataLoader(Noisy(), {.batch_size = 4, .workers = 2}));
  EXPECT_EQ(labels_of_a_pass(*loader).size(), 10);
  const auto in_child = [&] {
    alarm(20);
    std::cerr << message_of([&] { loader->next(); });
    loader.reset();
    _exit(0);
  };
  EXPECT_EXIT(in_child(), ::testing::ExitedWithCode(0), "cannot be used in a forked process");
  EXPECT_EQ(labels_of_a_pass(*loader).size(), 10);
}

TEST(DataLoader, SamplersAndSplitsDivideTheSamples) {
  const data::TensorDataset all(zeros({10}), arange(10));
  std::set<int64_t> seen;
  for (int rank = 0; rank < 3; ++rank) {
    data::DataLoader loader(all, {.sampler = data::DistributedSampler{rank, 3}});
    const data::Indices share = labels_of_a_pass(loader);
    EXPECT_EQ(share.size(), 4);
    seen.insert(share.begin(), share.end());
  }
  EXPECT_EQ(seen.size(), 10);
  for (const auto& subset : data::random_split(all, {7, 3})) {
    data::DataLoader loader(subset, {.batch_size = 2});
    for (const int64_t label : labels_of_a_pass(loader)) EXPECT_EQ(seen.erase(label), 1);
  }
  EXPECT_TRUE(seen.empty());
  data::DataLoader weighted(all, {.sampler = data::WeightedRandomSampler{arange(10) == 6, 2}});
  EXPECT_EQ(labels_of_a_pass(weighted), (data::Indices{6, 6}));
}

TEST_P(Training, ARunResumesExactly) {
  const ScratchFile file;
  const auto train = [&](int64_t stop, bool resumes) {
    manual_seed(resumes ? 7 : 0);
    nn::Sequential model(nn::Linear(2, 8), nn::Dropout(0.5), nn::Linear(8, 10));
    model.to(device());
    optim::Adam optimizer(model.parameters(), 0.1);
    optim::StepLR scheduler(optimizer, 3, 0.5);
    amp::GradScaler scaler({.init_scale = 4, .growth_interval = 3});
    data::DataLoader loader(Noisy(),
                            {.batch_size = 4, .shuffle = true, .workers = 2, .device = device()});
    int step = 0;
    Tensor total = zeros({}, device());
    const RunState state{{"model", model},   {"optimizer", optimizer}, {"scheduler", scheduler},
                         {"scaler", scaler}, {"loader", loader},       {"step", step},
                         {"total", total}};
    if (resumes) state.restore(file.path);
    while (step < stop) {
      for (auto& [x, labels] : loader) {
        optimizer.zero_grad();
        const Tensor loss = scaler.scale(cross_entropy(model(x), labels));
        loss.backward();
        scaler.step(optimizer);
        scaler.update();
        scheduler.step();
        total += loss.detach();
        if (++step == stop) break;
      }
    }
    state.save(file.path);
    return total.item<double>();
  };
  const double straight = train(8, false);
  for (const int stop : {3, 4}) {
    EXPECT_NE(train(stop, false), straight);
    EXPECT_EQ(train(8, true), straight);
  }
  double absent = 0;
  EXPECT_EQ(message_of([&] { RunState{{"best", absent}}.restore(file.path); }),
            file.path + " has no 'best' to restore");
}

TEST(TrainingFiles, HoldOneObject) {
  const ScratchFile file;
  const auto model = std::make_shared<nn::Linear>(2, 2);
  nn::Linear other(2, 2);
  save(model, file.path);
  load(other, file.path);
  EXPECT_TRUE(other.weight.equal(model->weight));
  Tensor x;
  save(tensor({1, 2}), file.path);
  load(x, file.path);
  EXPECT_TRUE(close(x, tensor({1, 2})));
}

TEST(TrainingFiles, HoldTheHistoryOfLbfgs) {
  const ScratchFile file;
  const auto after_a_step = [&](bool resumes) {
    Tensor x = nn::Parameter(tensor({2., -1., 3.}));
    optim::LBFGS optimizer({x}, {.lr = 0.5, .max_iter = 3});
    const RunState state{{"x", x}, {"optimizer", optimizer}};
    const auto closure = [&] {
      optimizer.zero_grad();
      const Tensor loss = x.pow(4).sum();
      loss.backward();
      return loss.item<double>();
    };
    if (!resumes) optimizer.step(closure);
    resumes ? state.restore(file.path) : state.save(file.path);
    optimizer.step(closure);
    return x.detach();
  };
  const Tensor straight = after_a_step(false);
  EXPECT_TRUE(close(after_a_step(true), straight));
}

TEST(TrainingAverages, MoveTowardsTheModel) {
  const nn::BatchNorm1d model(1);
  const auto averaged = nn::clone(model);
  nn::init::constant_(model.weight, 5);
  model.running_mean.fill_(2);
  update_average(*averaged, model, 0.75);
  EXPECT_EQ(averaged->weight.item<float>(), 2);
  EXPECT_EQ(averaged->running_mean.item<float>(), 2);
}

/// The expected rates are PyTorch's.
template <class Scheduler, class... Arguments>
void expect_rates(const std::vector<double>& rates, const Arguments&... arguments) {
  optim::SGD optimizer({nn::Parameter(ones({1}))}, 1.0);
  Scheduler scheduler(optimizer, arguments...);
  for (const double rate : rates) {
    EXPECT_NEAR(scheduler.get_last_lr()[0], rate, 1e-6) << "step " << scheduler.last_epoch();
    scheduler.step();
  }
}

TEST(Schedulers, GivePyTorchsRates) {
  using namespace optim;
  expect_rates<MultiStepLR>({1, .5, .5, .25}, std::vector<int64_t>{1, 3}, .5);
  expect_rates<ConstantLR>({.5, .5, 1, 1}, .5, 2);
  expect_rates<PolynomialLR>({1, .25, 0, 0}, 2, 2.);
  expect_rates<CosineAnnealingLR>({1, .6, .2, .6, 1}, 2, .2);
  expect_rates<CosineAnnealingWarmRestarts>({1, .5, 1, .853553, .5}, 2, 2);
  expect_rates<CyclicLR>({1, 2, 3, 2, 1, 1.5, 2}, CyclicLROptions{1, 3, 2, {}, "triangular2"});
  expect_rates<OneCycleLR>({.04, 1, .750001, .250003, 4e-6}, OneCycleLROptions{1, 5, .4});
  expect_rates<LambdaLR>({.5, .75, 1, .1},
                         in_sequence({linear_ramp(.5, 1, 2), exponential_decay(.1)}, {2}));
}

TEST(Schedulers, ActTogether) {
  optim::Adam optimizer({nn::Parameter(ones({1}))}, 1.0);
  optim::ExponentialLR decay(optimizer, 0.5);
  optim::ReduceLROnPlateau plateau(optimizer, {.patience = 1});
  for (const double metric : {2, 3, 3}) {
    plateau.step(metric);
    decay.step();
  }
  EXPECT_DOUBLE_EQ(optimizer.lr(), 0.0125);
  const optim::OneCycleLR cycle(optimizer, {.max_lr = 1, .total_steps = 10});
  EXPECT_DOUBLE_EQ(optimizer.group(0).options.pair("betas")[0], 0.95);
}

}  // namespace
}  // namespace mezzo::testing
