#include "mezzo/capture/record/direct_run.h"

#include "mezzo/capture/graph/step_graph.h"
#include "mezzo/core/backend.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/listener.h"
#include "mezzo/core/services/kernel_compiler.h"

namespace mezzo::capturing {
namespace {

class DirectRun {
 public:
  explicit DirectRun(const Recording& recording)
      : recording_(recording), states_(recording.buffers().size()) {
    std::unordered_map<const Storage*, size_t> buffer_by_stand_in;
    auto memory = recording.arguments().memory.begin();
    for (size_t i = 0; i < states_.size(); ++i) {
      const Buffer& buffer = recording.buffers()[i];
      buffer_by_stand_in[buffer.stand_in.get()] = i;
      if (buffer.kept) states_[i].memory = (memory++)->storage;
    }
    for (const Primitive& primitive : recording.primitives()) {
      for_each_tensor(const_cast<Primitive&>(primitive), [&](Tensor& x, Fields::Access access) {
        const size_t buffer = buffer_by_stand_in.at(x.storage().get());
        ++states_[buffer].uses_left;
        uses_.emplace_back(buffer, access != Fields::Access::kRead);
      });
      use_ends_.push_back(uses_.size());
    }
  }

  void run(size_t position) {
    const size_t first = position == 0 ? 0 : use_ends_[position - 1];
    const auto uses = std::span(uses_).subspan(first, use_ends_[position] - first);
    const auto is_spoilt = [&](const auto& use) { return states_[use.first].is_spoilt; };
    const bool has_run =
        !(error_ && std::ranges::any_of(uses, is_spoilt)) && attempt(position, uses);
    for (const auto& [buffer, is_write] : uses) {
      State& state = states_[buffer];
      state.is_spoilt |= is_write && !has_run;
      if (--state.uses_left == 0 && !recording_.buffers()[buffer].kept) state.memory = nullptr;
    }
  }

  void raise_any_error() const {
    if (!error_) return;
    for (size_t i = 0; i < states_.size(); ++i) {
      if (states_[i].is_spoilt && states_[i].memory)
        give_up_on(*states_[i].memory, recording_.buffers()[i].made_by_step);
    }
    std::rethrow_exception(error_);
  }

 private:
  struct State {
    std::shared_ptr<Storage> memory;
    size_t uses_left = 0;
    bool is_spoilt = false;
  };
  /// A buffer, and whether it is written.
  using BufferUse = std::pair<size_t, bool>;

  bool attempt(size_t position, std::span<const BufferUse> uses) {
    try {
      for (const auto& [buffer, is_write] : uses) {
        Storage& stand_in = *recording_.buffers()[buffer].stand_in;
        std::shared_ptr<Storage>& memory = states_[buffer].memory;
        if (!memory) memory = std::make_shared<Storage>(stand_in.device(), stand_in.bytes());
        memory->allocate();
        stand_in.bind(memory->data(), nullptr);
      }
      backend(recording_.device()).run(recording_.primitives()[position]);
      return true;
    } catch (...) {
      if (!error_) error_ = std::current_exception();
      return false;
    }
  }

  const Recording& recording_;
  std::vector<State> states_;
  std::vector<BufferUse> uses_;
  std::vector<size_t> use_ends_;
  std::exception_ptr error_;
};

}  // namespace

void run_directly(const Recording& recording) {
  DirectRun direct(recording);
  // Where one kernel was new, more will be. Work with none pays nothing for looking ahead.
  auto* compiler = service<KernelCompiler>(recording.device());
  const size_t known = compiler != nullptr ? compiler->count_kernels() : 0;
  show_to_listener(recording.primitives(), recording.device(), [&](size_t position) {
    if (compiler != nullptr && compiler->count_kernels() > known)
      std::exchange(compiler, nullptr)
          ->compile(std::span(recording.primitives()).subspan(position));
    direct.run(position);
  });
  direct.raise_any_error();
}

void give_up_on(Storage& storage, bool was_to_make) {
  storage.bump_version();
  if (!was_to_make) return;
  try {
    storage.allocate();
  } catch (const OutOfMemoryError&) {
    return;  // The caller is about to raise the first error, which is most likely the same.
  }
  const auto alias =
      std::make_shared<Storage>(storage.device(), storage.bytes(), storage.data(), nullptr);
  fill({alias, kUInt8, {{storage.bytes()}, {1}}}, 0);
}

}  // namespace mezzo::capturing
