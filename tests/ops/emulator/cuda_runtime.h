// Stands in for NVIDIA's cuda_runtime.h, so that g++ compiles the kernels unchanged and the CPU runs them.
// It has only what the kernels use. The types, and the fp16 and bf16 conversions, are NVIDIA's own.
#pragma once

// A launch runs one block at a time, so a static variable belongs to the block that is running.
#define __shared__ static
#define __global__
#define __device__
#define __host__

#include <cuda_runtime_api.h>

extern uint3 threadIdx, blockIdx;

void __syncthreads();
float __shfl_xor_sync(unsigned lanes, float value, int partner_bits);

namespace emulator {

// Runs `kernel(arguments)` in every thread of the grid, and returns when all have finished.
cudaError_t run_grid(dim3 grid, dim3 block, void (*kernel)(const void*), const void* arguments);

}  // namespace emulator

template <typename... Parameters>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Parameters... arguments) {
  const auto call = [=] { kernel(arguments...); };
  const auto invoke = [](const void* erased) { (*static_cast<decltype(&call)>(erased))(); };
  return emulator::run_grid(config->gridDim, config->blockDim, invoke, &call);
}
