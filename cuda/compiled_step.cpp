#include "mezzo/cuda/compiled_step.h"

#include "mezzo/cuda/run_any.h"

namespace mezzo::cuda {

CompiledStep::CompiledStep(Gpu& gpu, Schedule schedule)
    : gpu_(gpu), schedule_(std::move(schedule)), storages_(gpu.device()), graph_(gpu, [&] {
        for (const Primitive& primitive : schedule_.primitives) {
          run_any(gpu, primitive);
          storages_.add(primitive);
        }
      }) {}

void CompiledStep::run() {
  const Turn turn(gpu_);
  if (gpu_.has_several_streams()) storages_.note_use(gpu_);
  graph_.launch(gpu_);
}

}  // namespace mezzo::cuda
