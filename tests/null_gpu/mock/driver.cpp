// Mocks the driver's interface, through which Triton's kernels are loaded and launched.
#include <cuda.h>
#include <dlfcn.h>

#include <cstring>

#include "null_gpu.h"

namespace null_gpu {
namespace {

char any_handle;  // for contexts and modules, which only must not be null

CUresult do_nothing() { return CUDA_SUCCESS; }

template <class Handle>
CUresult give_handle(Handle* handle) {
  *handle = reinterpret_cast<Handle>(&any_handle);
  return CUDA_SUCCESS;
}

}  // namespace

extern "C" {

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, unsigned long long,
                                             cudaDriverEntryPointQueryResult* result) {
  void* found = dlsym(RTLD_DEFAULT, name);
  *function = found ? found : reinterpret_cast<void*>(do_nothing);
  if (result) *result = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

CUresult cuInit(unsigned) { return CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int* version) { return CUresult(cudaDriverGetVersion(version)); }
CUresult cuCtxGetCurrent(CUcontext* context) { return give_handle(context); }
CUresult cuCtxGetDevice(CUdevice* device) { return CUresult(cudaGetDevice(device)); }
CUresult cuModuleLoad(CUmodule* module, const char*) { return give_handle(module); }
CUresult cuModuleLoadData(CUmodule* module, const void*) { return give_handle(module); }

CUresult cuGetErrorString(CUresult, const char** text) {
  *text = "refused by the null GPU";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int index) {
  *device = index;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice device) {
  return CUresult(cudaDeviceGetAttribute(value, cudaDeviceAttr(which), device));
}

CUresult cuDevicePrimaryCtxGetState(CUdevice, unsigned* flags, int* is_active) {
  *flags = 0;
  *is_active = 1;
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* kernel, CUmodule, const char* name) {
  char* kept = strdup(name);
  name_kernel(kept, kept);
  *kernel = reinterpret_cast<CUfunction>(kept);
  return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute which, CUfunction) {
  *value = which == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : which == CU_FUNC_ATTRIBUTE_NUM_REGS ? 32 : 0;
  return CUDA_SUCCESS;
}

// Triton asks for the device's address of each tensor, and so finds one that is on the host.
CUresult cuPointerGetAttribute(void* value, CUpointer_attribute, CUdeviceptr address) {
  cudaPointerAttributes attributes;
  cudaPointerGetAttributes(&attributes, reinterpret_cast<void*>(address));
  *static_cast<CUdeviceptr*>(value) = address;
  return attributes.type == cudaMemoryTypeUnregistered ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned, CUstream stream, void**, void**) {
  return CUresult(launch(kernel, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, stream));
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction kernel, void**, void**) {
  dim3 grid(config->gridDimX, config->gridDimY, config->gridDimZ);
  return CUresult(launch(kernel, grid, {config->blockDimX, config->blockDimY, config->blockDimZ}, config->hStream));
}

}  // extern "C"
}  // namespace null_gpu
