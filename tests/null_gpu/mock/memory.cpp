// Counts device memory, and copies. Device memory is host address space, which costs nothing until it is written.
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "null_gpu.h"

namespace null_gpu {
namespace {

constexpr size_t CONTEXT_BYTES = 3ull << 29;  // what the CUDA context and NCCL are assumed to take
constexpr size_t MOST_BYTES_DELIVERED = 32 << 20;

struct Allocation {
  size_t size;
  cudaMemoryType type;
};

struct Memory {
  std::map<const char*, Allocation> allocations;
  size_t used = 0;
  bool is_limited = true;
};

cudaMemoryType type_at(const void* pointer) {
  auto lock = locked();
  auto address = static_cast<const char*>(pointer);
  auto& allocations = the<Memory>().allocations;
  auto next = allocations.upper_bound(address);
  if (next == allocations.begin()) return cudaMemoryTypeUnregistered;
  auto& [start, allocation] = *--next;
  return address < start + allocation.size ? allocation.type : cudaMemoryTypeUnregistered;
}

cudaError_t allocate(void** address, size_t size, cudaMemoryType type) {
  auto lock = locked();
  auto& memory = the<Memory>();
  if (capture_forbids_unsafe_calls()) return illegal("an allocation during a capture");
  size = std::max<size_t>(size, 1);
  if (type == cudaMemoryTypeDevice) {
    if (memory.is_limited && CONTEXT_BYTES + memory.used + size > TOTAL_BYTES) {
      Line("out of memory").number("bytes", size);
      return fail(cudaErrorMemoryAllocation);
    }
    Line("reserved").number("bytes", memory.used += size);
  }
  *address = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  memory.allocations[static_cast<char*>(*address)] = {size, type};
  return cudaSuccess;
}

cudaError_t release(void* address) {
  auto lock = locked();
  auto& memory = the<Memory>();
  if (!address) return cudaSuccess;
  if (capture_forbids_unsafe_calls()) return illegal("a release of memory during a capture");
  auto allocation = memory.allocations.extract(static_cast<char*>(address)).mapped();
  munmap(address, allocation.size);
  Line("sync").text("name", "free");  // CUDA waits for whatever may still use the memory
  if (allocation.type == cudaMemoryTypeDevice) Line("reserved").number("bytes", memory.used -= allocation.size);
  return cudaSuccess;
}

}  // namespace

bool is_on_device(const void* address) { return type_at(address) == cudaMemoryTypeDevice; }

extern "C" {

void null_gpu_lift_memory_limit() { the<Memory>().is_limited = false; }

cudaError_t cudaMalloc(void** address, size_t size) { return allocate(address, size, cudaMemoryTypeDevice); }
cudaError_t cudaHostAlloc(void** address, size_t size, unsigned) { return allocate(address, size, cudaMemoryTypeHost); }
cudaError_t cudaFree(void* address) { return release(address); }
cudaError_t cudaFreeHost(void* address) { return release(address); }

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *total = TOTAL_BYTES;
  *free = TOTAL_BYTES - std::min(TOTAL_BYTES, CONTEXT_BYTES + the<Memory>().used);
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  *attributes = {};
  attributes->type = type_at(address);
  attributes->devicePointer = attributes->hostPointer = const_cast<void*>(address);
  return cudaGetDevice(&attributes->device);
}

// The host reads zeros from the device. What it sends arrives, if it is small enough to be indices.
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, cudaMemcpyKind kind, cudaStream_t stream) {
  bool is_pageable = type_at(to) == cudaMemoryTypeUnregistered || type_at(from) == cudaMemoryTypeUnregistered;
  if (is_pageable && graph_of(stream)) return illegal("a copy with pageable memory in a capture");
  enqueue(stream);
  Line("copy").on(stream).number("bytes", size);
  if (kind == cudaMemcpyDeviceToHost) memset(to, 0, size);
  if (kind == cudaMemcpyHostToDevice && size < MOST_BYTES_DELIVERED) memcpy(to, from, size);
  return cudaSuccess;
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t size, cudaMemcpyKind kind) {
  cudaMemcpyAsync(to, from, size, kind, nullptr);
  return cudaStreamSynchronize(nullptr);
}

cudaError_t cudaMemsetAsync(void*, int, size_t size, cudaStream_t stream) {
  enqueue(stream);
  Line("fill").on(stream).number("bytes", size);
  return cudaSuccess;
}

}  // extern "C"
}  // namespace null_gpu
