// An H100 that computes nothing. Under LD_PRELOAD, this library stands in for the CUDA runtime, the driver, cuBLAS and
// NCCL, so that torch's real host code runs. This header has what its files share.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <mutex>
#include <string>

namespace null_gpu {

// Autograd, the loader and NCCL's watchdog each have threads.
inline std::unique_lock<std::recursive_mutex> locked() {
  static auto* mutex = new std::recursive_mutex;
  return std::unique_lock(*mutex);
}

// State is never destroyed, since torch calls CUDA both before this library's constructors and after its destructors.
template <class State>
State& the() {
  static auto* state = new State;
  return *state;
}

// One line of the log, which is written when the statement ends. log.py describes the fields.
class Line {
 public:
  explicit Line(const char* call);
  ~Line();
  Line& text(const char* field, const char* value);
  Line& number(const char* field, size_t value);
  // Adds the stream, and the graph that is being captured from it.
  Line& on(cudaStream_t stream);

 private:
  std::string json_;
};

// device.cpp
constexpr size_t TOTAL_BYTES = 79.1 * (1ull << 30);
cudaError_t fail(cudaError_t error);
// Logs a call that a GPU refuses, and spoils any capture in progress.
cudaError_t illegal(const char* what, cudaError_t error = cudaErrorStreamCaptureUnsupported);

// memory.cpp
bool is_on_device(const void* address);

// kernels.cpp
void name_kernel(const void* kernel, const char* name);
cudaError_t launch(const void* kernel, dim3 grid, dim3 block, cudaStream_t stream);

// capture.cpp
size_t graph_of(cudaStream_t stream);  // 0 unless the stream is being captured
void join_capture(cudaStream_t stream);
size_t open_graph();  // 0 unless a capture is in progress
bool capture_forbids_unsafe_calls();
void spoil_capture();
// Counts a launch or a copy as a node of the graph, or logs that the graph misses it.
void enqueue(cudaStream_t stream);

}  // namespace null_gpu
