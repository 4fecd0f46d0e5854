#include "mezzo/cuda/primitives.h"

namespace mezzo::cuda {
namespace {

void launch_one_thread(Launcher& gpu, const char* name, const Arguments& arguments) {
  gpu.launch(
      KernelKey(name), [&] { return KernelSource{include("control.cuh"), name}; }, {1, 1},
      arguments);
}

}  // namespace

void run(Launcher& gpu, const prim::Assert& check) {
  launch_one_thread(gpu, "assert_true",
                    Arguments().add(check.condition, check.message, gpu.fault_log()));
}

void spin(Launcher& gpu, int64_t cycles) {
  launch_one_thread(gpu, "spin", Arguments().add(cycles));
}

}  // namespace mezzo::cuda
