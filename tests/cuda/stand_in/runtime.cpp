// Stands in for the CUDA runtime and NCCL on a machine with two GPUs, when it is preloaded. It
// prints each call with the thread's device. Memory is the host's, copies work, and kernels do
// nothing.

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <string>

// The runtime leaves the types behind its handles open.
struct CUstream_st {
  int device;
};
struct CUevent_st {
  int device;
};

namespace {

constexpr int kDevices = 2;
constexpr size_t kMemoryBytes = size_t{80} << 30;
thread_local int current = 0;
thread_local bool is_capturing = false;
thread_local size_t nodes = 0;
std::array<std::atomic<bool>, kDevices> is_started{};

/// As in the real runtime, any such call starts the current device.
cudaError_t note(const std::string& call, bool is_valid = true) {
  is_started.at(current) = true;
  const std::string line =
      "gpu" + std::to_string(current) + ' ' + call + (is_capturing ? " captured\n" : "\n");
  return write(STDOUT_FILENO, line.data(), line.size()) > 0 && is_valid
             ? cudaSuccess
             : cudaErrorInvalidResourceHandle;
}

cudaError_t note_work(const std::string& call, cudaStream_t stream) {
  ++nodes;
  return note(call, stream->device == current);
}

template <class Handle>
cudaError_t hand_out(Handle* handle) {
  static char anything = 0;
  *handle = reinterpret_cast<Handle>(&anything);
  return cudaSuccess;
}

cudaError_t allocate(const char* call, void** data, size_t bytes) {
  constexpr size_t kAlignment = 256;
  *data =
      std::memset(std::aligned_alloc(kAlignment, (bytes / kAlignment + 1) * kAlignment), 0, bytes);
  return note(call);
}

CUresult get_context_state(CUdevice device, unsigned* /*flags*/, int* is_active) {
  *is_active = is_started.at(device) ? 1 : 0;
  return CUDA_SUCCESS;
}

}  // namespace

// The parameters keep the headers' types, but not their names.
// NOLINTBEGIN(readability-named-parameter,readability-inconsistent-declaration-parameter-name,readability-identifier-naming)
extern "C" {

cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}
cudaError_t cudaGetDeviceCount(int* count) {
  *count = kDevices;
  return cudaSuccess;
}
cudaError_t cudaGetDevice(int* device) {
  *device = current;
  return cudaSuccess;
}
cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  *properties = {.name = "Stand-in", .major = 9};
  properties->uuid.bytes[0] = static_cast<char>(device);
  properties->multiProcessorCount = 132;
  properties->totalGlobalMem = kMemoryBytes;
  properties->sharedMemPerBlockOptin = 227 << 10;
  return cudaSuccess;
}
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned,
                                             unsigned long long, cudaDriverEntryPointQueryResult*) {
  *function = reinterpret_cast<void*>(get_context_state);
  return std::strcmp(name, "cuDevicePrimaryCtxGetState") == 0 ? cudaSuccess : cudaErrorNotSupported;
}
cudaError_t cudaSetDevice(int device) {
  current = device;
  return note("set_device");
}
cudaError_t cudaDeviceSynchronize() { return note("host_wait"); }
cudaError_t cudaDeviceCanAccessPeer(int* can, int, int) {
  *can = 1;
  return cudaSuccess;
}
cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned) {
  return note("enable_peer", peer != current);
}

cudaError_t cudaMalloc(void** data, size_t bytes) { return allocate("allocate", data, bytes); }
cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = kMemoryBytes / 2;
  *total = kMemoryBytes;
  return note("memory_info");
}
cudaError_t cudaHostAlloc(void** data, size_t bytes, unsigned) {
  return allocate("pin", data, bytes);
}
cudaError_t cudaFree(void* data) {
  std::free(data);
  return note("free");
}
cudaError_t cudaFreeHost(void* data) { return cudaFree(data); }
cudaError_t cudaPointerGetAttributes(cudaPointerAttributes*, const void*) { return note("query"); }
cudaError_t cudaMemset(void* data, int value, size_t bytes) {
  std::memset(data, value, bytes);
  return note("fill");
}
cudaError_t cudaMemsetAsync(void* data, int value, size_t bytes, cudaStream_t stream) {
  std::memset(data, value, bytes);
  return note_work("fill", stream);
}
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind,
                            cudaStream_t stream) {
  std::memcpy(to, from, bytes);
  return note_work("copy", stream);
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int) {
  *stream = new CUstream_st{current};
  return note("create");
}
cudaError_t cudaStreamSynchronize(cudaStream_t) { return note("host_wait"); }
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  return note(stream->device == event->device ? "wait" : "wait_for_peer");
}
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  *event = new CUevent_st{current};
  return note("create");
}
cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return note("destroy");
}
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return note("record", event->device == stream->device);
}
cudaError_t cudaEventQuery(cudaEvent_t) { return note("query"); }
cudaError_t cudaEventSynchronize(cudaEvent_t) { return note("host_wait"); }

cudaError_t cudaLibraryLoadData(cudaLibrary_t* library, const void*, cudaJitOption*, void**,
                                unsigned, cudaLibraryOption*, void**, unsigned) {
  return hand_out(library);
}
cudaError_t cudaLibraryGetKernel(cudaKernel_t* kernel, cudaLibrary_t, const char*) {
  return hand_out(kernel);
}
cudaError_t cudaKernelSetAttributeForDevice(cudaKernel_t, cudaFuncAttribute, int, int device) {
  return note("configure", device == current);
}
cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void*, void**) {
  return note_work("kernel", config->stream);
}

cudaError_t cudaStreamBeginCapture(cudaStream_t, cudaStreamCaptureMode) {
  is_capturing = true;
  nodes = 0;
  return note("begin_graph");
}
cudaError_t cudaStreamEndCapture(cudaStream_t, cudaGraph_t* graph) {
  is_capturing = false;
  return hand_out(graph);
}
cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status) {
  *status = is_capturing ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return note("query");
}
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t, cudaStreamCaptureStatus*, unsigned long long*,
                                     cudaGraph_t* graph, const cudaGraphNode_t**,
                                     const cudaGraphEdgeData**, size_t*) {
  return hand_out(graph);
}
cudaError_t cudaGraphGetNodes(cudaGraph_t, cudaGraphNode_t*, size_t* count) {
  *count = nodes;
  return cudaSuccess;
}
cudaError_t cudaGraphNodeGetType(cudaGraphNode_t, cudaGraphNodeType* type) {
  *type = cudaGraphNodeTypeEmpty;
  return cudaSuccess;
}
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t,
                                          unsigned long long) {
  return hand_out(executable);
}
cudaError_t cudaGraphLaunch(cudaGraphExec_t, cudaStream_t stream) {
  return note_work("graph", stream);
}
cudaError_t cudaGraphDestroy(cudaGraph_t) { return note("destroy"); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t) { return note("destroy"); }

// NCCL may not be installed, so these do without its header. Its statuses are 0 for success too.
using NcclId = std::array<char, 128>;
int ncclGetUniqueId(NcclId*) { return 0; }
int ncclCommInitRankConfig(void** communicator, int, NcclId, int, void*) {
  hand_out(communicator);
  return note("connect");
}
int ncclCommGetAsyncError(void*, int* status) { return *status = 0; }
int ncclCommAbort(void*) { return note("abort"); }
int ncclAllReduce(const void*, void*, size_t, int, int op, void*, cudaStream_t stream) {
  return note_work(op == 0 ? "sum" : "other_reduction", stream);
}
int ncclBroadcast(const void*, void*, size_t, int, int, void*, cudaStream_t stream) {
  return note_work("broadcast", stream);
}

}  // extern "C"
// NOLINTEND(readability-named-parameter,readability-inconsistent-declaration-parameter-name,readability-identifier-naming)
