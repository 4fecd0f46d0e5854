#include "mezzo/cuda/cudnn/descriptor.h"

// cuDNN 9 marks the handle attributes as deprecated, but its early releases have no other way.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace mezzo::cuda::cudnn {
namespace {

Descriptor create(cudnnBackendDescriptorType_t type) {
  return Descriptor::make([type](auto* made) { return cudnnBackendCreateDescriptor(type, made); });
}

template <class Note>
bool has_note(const Descriptor& configuration, Attribute name, cudnnBackendAttributeType_t type,
              int most, Note wanted) {
  const Descriptor engine = create(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  cudnnBackendDescriptor_t handle = engine.get();
  get(configuration, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &handle);
  std::vector<Note> notes(most);
  notes.resize(get(engine, name, type, most, notes.data()));
  return std::ranges::count(notes, wanted) > 0;
}

}  // namespace

Builder::Builder(cudnnBackendDescriptorType_t type) : made_(create(type)) {}

Builder& Builder::set(Attribute name, cudnnBackendAttributeType_t type, int64_t count,
                      const void* data) {
  check(cudnnBackendSetAttribute(made_.get(), name, type, count, data), "describe an operation");
  return *this;
}

Descriptor Builder::finish() {
  check(cudnnBackendFinalize(made_.get()), "describe an operation");
  return std::move(made_);
}

Descriptor Builder::try_finish() {
  return cudnnBackendFinalize(made_.get()) == CUDNN_STATUS_SUCCESS ? std::move(made_)
                                                                   : Descriptor();
}

int64_t get(const Descriptor& from, Attribute name, cudnnBackendAttributeType_t type, int64_t most,
            void* values) {
  int64_t count = 0;
  check(cudnnBackendGetAttribute(from.get(), name, type, most, &count, values),
        "plan an operation");
  return count;
}

std::vector<Configuration> Configuration::proposed(const Descriptor& graph,
                                                   cudnnBackendHeurMode_t mode) {
  const Descriptor heuristic = Builder(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
                                   .set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
                                   .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode)
                                   .try_finish();
  if (!heuristic) return {};
  const auto results = [&](int64_t most, void* values) {
    return get(heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, most,
               values);
  };
  std::vector<Configuration> found(results(0, nullptr));
  std::vector<cudnnBackendDescriptor_t> handles;
  for (Configuration& configuration : found) {
    configuration.descriptor = create(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    handles.push_back(configuration.descriptor.get());
  }
  if (!found.empty()) found.resize(results(std::ssize(handles), handles.data()));
  return found;
}

bool Configuration::has(cudnnBackendBehaviorNote_t note) const {
  return has_note(descriptor, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE,
                  CUDNN_BEHAVIOR_NOTE_TYPE_COUNT, note);
}

bool Configuration::has(cudnnBackendNumericalNote_t note) const {
  return has_note(descriptor, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                  CUDNN_NUMERICAL_NOTE_TYPE_COUNT, note);
}

std::optional<Plan> Plan::of(Gpu& gpu, const Configuration& configuration) {
  Plan made;
  made.plan_ = Builder(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
                   .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, cudnn_handle(gpu))
                   .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration.descriptor)
                   .try_finish();
  if (!made.plan_) return std::nullopt;
  get(made.plan_, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1,
      &made.workspace_bytes_);
  return made;
}

void Plan::run(Gpu& gpu, std::span<const int64_t> tensor_ids,
               std::span<void* const> addresses) const {
  const Tensor workspace = gpu.scratch(workspace_bytes_);
  const Descriptor arguments =
      Builder(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
          .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, std::ssize(tensor_ids),
               tensor_ids.data())
          .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, std::ssize(addresses),
               addresses.data())
          .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace.data())
          .finish();
  check(cudnnBackendExecute(cudnn_handle(gpu), plan_.get(), arguments.get()), "run an operation");
}

}  // namespace mezzo::cuda::cudnn
