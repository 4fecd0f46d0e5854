// Loads what train_gpt saved, and continues each line of the input. Several threads share the one
// model and its one captured step; the answers come out in the order of the lines.
//
//     serve_gpt CHECKPOINT [THREADS] < PROMPTS

#include <atomic>
#include <future>
#include <iostream>

#include "gpt.h"

namespace {

using namespace example;

constexpr int64_t kNewBytes = 24;

/// Greedily. The window is padded at its end, so that every call has one shape and is replayed.
std::string continued(std::string text, int64_t context, Device device, const auto& next_bytes) {
  for (int64_t i = 0; i < kNewBytes && !text.empty(); ++i) {
    const int64_t length = std::min(std::ssize(text), context);
    std::vector<uint8_t> window(text.end() - length, text.end());
    window.resize(context);
    const Tensor choices = next_bytes(tensor(window, {kLong, device}).unsqueeze(0));
    const auto next = choices[0][length - 1].item<char>();
    if (next == '\n') break;
    text += next;
  }
  return text;
}

void serve(const char* checkpoint, int threads) {
  MEZZO_CHECK(threads > 0, "the number of threads must be positive");
  const Device device = cuda_is_available() ? kCUDA : kCPU;
  GptOptions options;
  RunState{{"options", options}}.restore(checkpoint);
  Gpt model(options);
  RunState{{"model", model}}.restore(checkpoint);
  model.to(device);
  model.eval();

  const auto next_bytes = capture([&](const Tensor& window) {
    // Both belong to the calling thread.
    const NoGradGuard no_grad;
    const amp::Autocast autocast(device, device.is_cuda() ? kFloat16 : kFloat32);
    return model(window).argmax(-1);
  });

  std::vector<std::string> lines;
  for (std::string line; std::getline(std::cin, line);) lines.push_back(line);
  std::atomic<size_t> taken = 0;
  std::vector<std::future<void>> workers(threads);
  for (std::future<void>& worker : workers) {
    worker = std::async(std::launch::async, [&] {
      for (size_t i = taken++; i < lines.size(); i = taken++)
        lines[i] = continued(lines[i], options.context, device, next_bytes);
    });
  }
  for (std::future<void>& worker : workers) worker.get();
  for (const std::string& line : lines) std::cout << line << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  MEZZO_CHECK(argc == 2 || argc == 3, "usage: serve_gpt CHECKPOINT [THREADS] < PROMPTS");
  serve(argv[1], argc == 3 ? std::stoi(argv[2]) : 4);
} catch (const std::exception& error) {
  std::cerr << "serve_gpt: " << error.what() << '\n';
  return 1;
}
