// Defines what every entry point shares: the element types, the shape of a block, and the launch.
//
// An entry point is a C function whose last two arguments are the element type and the stream. Its tensors are
// contiguous and its integers are 64 bits wide. It returns without waiting for the device.
#pragma once

#include <cuda_runtime.h>

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>

namespace dbert {

// An Error is null on success, and otherwise points to the reason, in static storage.
using Error = const char*;

// Numbered as in dbert/ops/library.py.
enum class Dtype : int64_t { float32 = 0, bfloat16 = 1, float16 = 2 };

// Calls `function` with a value of the element type that `dtype` names.
template <typename Function>
Error with_element_type(Dtype dtype, Function function) {
  switch (dtype) {
    case Dtype::float32: return function(float{});
    case Dtype::bfloat16: return function(__nv_bfloat16{});
    case Dtype::float16: return function(__half{});
  }
  return "unknown element type";
}

// Every block is kLanes x kWarps, so threadIdx.x is the lane and threadIdx.y the warp.
constexpr int kLanes = 32;
constexpr int kWarps = 8;
constexpr int kThreads = kLanes * kWarps;

constexpr int64_t ceil_div(int64_t count, int64_t divisor) { return (count + divisor - 1) / divisor; }

template <typename... Parameters, typename... Arguments>
Error launch(void (*kernel)(Parameters...), dim3 grid, cudaStream_t stream, Arguments... arguments) {
  if (grid.x == 0 || grid.y == 0) return nullptr;  // CUDA rejects an empty grid
  cudaLaunchConfig_t config{};
  config.gridDim = grid;
  config.blockDim = dim3(kLanes, kWarps);
  config.stream = stream;
  // Unlike <<<...>>>, this is plain C++, so the tests can compile the same source for the CPU.
  const cudaError_t status = cudaLaunchKernelEx(&config, kernel, static_cast<Parameters>(arguments)...);
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

}  // namespace dbert
