// Reports a node of four H100 SXM cards, and keeps each thread's current device and last error.
#include <cstdio>
#include <cstring>

#include "null_gpu.h"

namespace null_gpu {
namespace {

constexpr int DEVICES = 4, CUDA_VERSION = 13000;

thread_local int current_device = 0;
thread_local cudaError_t last_error = cudaSuccess;

int attribute(cudaDeviceAttr which) {
  switch (which) {
    case cudaDevAttrComputeCapabilityMajor: return 9;
    case cudaDevAttrMultiProcessorCount: return 132;
    case cudaDevAttrWarpSize: return 32;
    case cudaDevAttrMaxThreadsPerBlock:
    case cudaDevAttrMaxBlockDimX:
    case cudaDevAttrMaxBlockDimY: return 1024;
    case cudaDevAttrMaxBlockDimZ: return 64;
    case cudaDevAttrMaxGridDimX: return 2147483647;
    case cudaDevAttrMaxGridDimY:
    case cudaDevAttrMaxGridDimZ: return 65535;
    case cudaDevAttrMaxThreadsPerMultiProcessor: return 2048;
    case cudaDevAttrMaxBlocksPerMultiprocessor: return 32;
    case cudaDevAttrMaxRegistersPerBlock:
    case cudaDevAttrMaxRegistersPerMultiprocessor: return 65536;
    case cudaDevAttrMaxSharedMemoryPerBlock: return 49152;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: return 232448;
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: return 233472;
    case cudaDevAttrL2CacheSize: return 50 << 20;
    case cudaDevAttrClockRate: return 1980000;
    case cudaDevAttrMemoryClockRate: return 2619000;
    case cudaDevAttrGlobalMemoryBusWidth: return 5120;
    default: return 0;
  }
}

template <class Value>
cudaError_t answer(Value* place, Value value) {
  *place = value;
  return cudaSuccess;
}

}  // namespace

cudaError_t fail(cudaError_t error) { return last_error = error; }

cudaError_t illegal(const char* what, cudaError_t error) {
  Line("illegal").text("name", what);
  spoil_capture();
  return fail(error);
}

extern "C" {

cudaError_t cudaPeekAtLastError() { return last_error; }

cudaError_t cudaGetLastError() {
  cudaError_t error = last_error;
  last_error = cudaSuccess;
  return error;
}

cudaError_t cudaGetDeviceCount(int* count) { return answer(count, DEVICES); }
cudaError_t cudaGetDevice(int* device) { return answer(device, current_device); }
cudaError_t cudaSetDevice(int device) { return answer(&current_device, device); }
cudaError_t cudaDriverGetVersion(int* version) { return answer(version, CUDA_VERSION); }
cudaError_t cudaRuntimeGetVersion(int* version) { return answer(version, CUDA_VERSION); }
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int) { return answer(value, attribute(which)); }

cudaError_t cudaDeviceGetPCIBusId(char* id, int size, int device) {
  snprintf(id, size, "0000:0%d:00.0", device);
  return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -5;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* device, int) {
  *device = {};
  strcpy(device->name, "NVIDIA H100 (null)");
  device->totalGlobalMem = TOTAL_BYTES;
  device->major = attribute(cudaDevAttrComputeCapabilityMajor);
  device->multiProcessorCount = attribute(cudaDevAttrMultiProcessorCount);
  device->warpSize = attribute(cudaDevAttrWarpSize);
  device->maxThreadsPerBlock = attribute(cudaDevAttrMaxThreadsPerBlock);
  for (int axis = 0; axis < 3; axis++) {
    device->maxThreadsDim[axis] = attribute(cudaDeviceAttr(cudaDevAttrMaxBlockDimX + axis));
    device->maxGridSize[axis] = attribute(cudaDeviceAttr(cudaDevAttrMaxGridDimX + axis));
  }
  device->maxThreadsPerMultiProcessor = attribute(cudaDevAttrMaxThreadsPerMultiProcessor);
  device->maxBlocksPerMultiProcessor = attribute(cudaDevAttrMaxBlocksPerMultiprocessor);
  device->regsPerBlock = attribute(cudaDevAttrMaxRegistersPerBlock);
  device->regsPerMultiprocessor = attribute(cudaDevAttrMaxRegistersPerMultiprocessor);
  device->sharedMemPerBlock = attribute(cudaDevAttrMaxSharedMemoryPerBlock);
  device->sharedMemPerBlockOptin = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  device->sharedMemPerMultiprocessor = attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor);
  device->l2CacheSize = attribute(cudaDevAttrL2CacheSize);
  device->memoryBusWidth = attribute(cudaDevAttrGlobalMemoryBusWidth);
  return cudaSuccess;
}

}  // extern "C"
}  // namespace null_gpu
