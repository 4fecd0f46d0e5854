// Trains the GPT of gpt.h on a text file, in mixed precision if there is a GPU. If the checkpoint
// exists, the run carries on from it, exactly as if it had never stopped.
//
//     train_gpt FILE CHECKPOINT [STEPS [BATCH [WIDTH LAYERS CONTEXT]]]

#include <chrono>
#include <cmath>
#include <fstream>
#include <iostream>

#include "gpt.h"

namespace {

using namespace example;

constexpr int64_t kWarmUpSteps = 20, kStepsPerSave = 500;

/// Every run of `length` bytes in a text, with the same run one byte later as its target.
struct Windows {
  int64_t size() const { return text.size(0) - length; }
  data::Example get_batch(const data::Indices& starts) const {
    const Tensor rows = text.index({tensor(starts).unsqueeze(1) + arange(length + 1)}).to(kLong);
    return {rows.slice(1, 0, -1).contiguous(), rows.slice(1, 1).contiguous()};
  }

  Tensor text;
  int64_t length;
};

Windows read_windows(const char* path, int64_t length) {
  std::ifstream file(path, std::ios::binary);
  MEZZO_CHECK(file, "cannot read ", path);
  const std::vector<uint8_t> bytes(std::istreambuf_iterator<char>(file), {});
  MEZZO_CHECK(std::ssize(bytes) > length, path, " needs more than ", length, " bytes");
  return {tensor(bytes), length};
}

void train(const char* path, const char* checkpoint, int64_t steps, int64_t batch_size,
           GptOptions options) {
  const Device device = cuda_is_available() ? kCUDA : kCPU;
  const DType precision = device.is_cuda() ? kFloat16 : kFloat32;
  const bool resumes = std::filesystem::exists(checkpoint);
  if (resumes) RunState{{"options", options}}.restore(checkpoint);

  Gpt model(options);
  model.to(device);
  optim::AdamW optimizer(model.parameters(), {.lr = 3e-3});
  optim::LRScheduler scheduler(optimizer, optim::warm_up(kWarmUpSteps, [](int64_t step) {
                                 return 1 / std::sqrt(1 + static_cast<double>(step) / 100);
                               }));
  amp::GradScaler scaler({.enabled = precision == kFloat16});
  data::DataLoader loader(read_windows(path, options.context), {.batch_size = batch_size,
                                                                .shuffle = true,
                                                                .drop_last = true,
                                                                .workers = 1,
                                                                .device = device});
  int64_t done = 0;
  const RunState state{{"options", options},
                       {"model", model},
                       {"optimizer", optimizer},
                       {"scheduler", scheduler},
                       {"scaler", scaler},
                       {"loader", loader},
                       {"step", done}};
  if (resumes) state.restore(checkpoint);

  const auto step = capture(
      [&](const Tensor& bytes, const Tensor& targets) {
        optimizer.zero_grad();
        const amp::Autocast autocast(device, precision);
        Tensor loss = cross_entropy(model(bytes).flatten(0, 1), targets.flatten());
        scaler.scale(loss).backward();
        scaler.unscale_(optimizer);
        nn::clip_grad_norm_(model.parameters(), 1.0);
        scaler.step(optimizer);
        scaler.update();
        return loss;
      },
      {.pure = true});

  auto since = std::chrono::steady_clock::now();
  for (int64_t unreported = 1; done < steps; ++unreported) {
    const auto [bytes, targets] = loader.next();
    const Tensor loss = step(bytes, targets);
    scheduler.step();
    ++done;
    if (done % 50 == 0 || done == steps) {
      // Reading the loss waits for the device, so the clock is read after it.
      const auto value = loss.item<float>();
      const std::chrono::duration<double, std::milli> spent =
          std::chrono::steady_clock::now() - since;
      std::cout << "step " << done << " ms " << spent.count() / std::exchange(unreported, 0)
                << " loss " << value << '\n';
      if (done % kStepsPerSave == 0 || done == steps) state.save(checkpoint);
      since = std::chrono::steady_clock::now();
    }
  }
}

}  // namespace

int main(int argc, char** argv) try {
  MEZZO_CHECK((argc >= 3 && argc <= 5) || argc == 8,
              "usage: train_gpt FILE CHECKPOINT [STEPS [BATCH [WIDTH LAYERS CONTEXT]]]");
  const auto number = [&](int position, int64_t usual) -> int64_t {
    return position < argc ? std::stoll(argv[position]) : usual;
  };
  const GptOptions usual;
  train(argv[1], argv[2], number(3, 300), number(4, 16),
        {number(5, usual.width), number(6, usual.layers), number(7, usual.context)});
} catch (const std::exception& error) {
  std::cerr << "train_gpt: " << error.what() << '\n';
  return 1;
}
