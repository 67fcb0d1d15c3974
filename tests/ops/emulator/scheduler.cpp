// Runs a grid on the CPU: the blocks one after another, and each CUDA thread of a block as a fiber.
//
// A fiber runs until it reaches a barrier, a shuffle or the kernel's end. ThreadSanitizer is told that each fiber is a
// thread, and that only barriers and the ends of blocks order them. So it finds a race within a block whichever way
// the fibers happened to run, and no race between blocks.
//
// This file is compiled without sanitizers: its own bookkeeping is shared by all the fibers, and is not under test.

#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <span>

#include "cuda_runtime.h"

// Weak, so null unless ThreadSanitizer is loaded.
extern "C" {
[[gnu::weak]] void* __tsan_get_current_fiber();
[[gnu::weak]] void* __tsan_create_fiber(unsigned flags);
[[gnu::weak]] void __tsan_switch_to_fiber(void* fiber, unsigned flags);
[[gnu::weak]] void __tsan_acquire(void* token);
[[gnu::weak]] void __tsan_release(void* token);
}

uint3 threadIdx, blockIdx;

namespace {

constexpr unsigned kWarpSize = 32;
constexpr unsigned kMostThreads = 1024;
constexpr unsigned kMostBlocksInY = 65535;
constexpr size_t kStackBytes = 128 * 1024;  // a sanitizer writes its report on this stack
constexpr unsigned kSwitchWithoutOrdering = 1;

enum class State { runnable, at_barrier, at_shuffle, finished };

struct Fiber {
  ucontext_t context;
  void* tsan_fiber;
};

struct Thread : Fiber {
  State state;
  float offered, received;  // in a shuffle
  int partner_bits;
};

Fiber scheduler;
Thread threads[kMostThreads];
Thread* running;

void (*current_kernel)(const void*);
const void* current_arguments;

// Order passes from the threads to the scheduler by one token, and back by the other. With a single token, a thread
// that ran on to the next barrier would seem to precede those that had yet to leave the last one.
char arrival, departure;

void publish(char& token) {
  if (__tsan_release) __tsan_release(&token);
}

void observe(char& token) {
  if (__tsan_acquire) __tsan_acquire(&token);
}

[[noreturn]] void fail(const char* reason) {
  std::fprintf(stderr, "CUDA emulator: %s\n", reason);
  std::abort();
}

void switch_fiber(Fiber& from, Fiber& to) {
  if (__tsan_switch_to_fiber) __tsan_switch_to_fiber(to.tsan_fiber, kSwitchWithoutOrdering);
  swapcontext(&from.context, &to.context);
}

void pause_at(State state) {
  running->state = state;
  switch_fiber(*running, scheduler);
}

// A fiber is costly to create under ThreadSanitizer, so each one serves every block of every launch.
void serve_blocks() {
  while (true) {
    observe(departure);
    current_kernel(current_arguments);
    publish(arrival);
    pause_at(State::finished);
  }
}

void create_fiber(Fiber& fiber) {
  getcontext(&fiber.context);
  fiber.context.uc_stack = {.ss_sp = std::malloc(kStackBytes), .ss_flags = 0, .ss_size = kStackBytes};
  makecontext(&fiber.context, serve_blocks, 0);
  fiber.context.uc_stack = {};  // else AddressSanitizer forgets the stack's red zones at each switch
  if (__tsan_create_fiber) fiber.tsan_fiber = __tsan_create_fiber(0);
}

bool all_are(State state, std::span<Thread> group) {
  return std::ranges::all_of(group, [=](const Thread& thread) { return thread.state == state; });
}

void release_block(std::span<Thread> block) {
  observe(arrival);
  publish(departure);
  for (Thread& thread : block) thread.state = State::runnable;
}

void run_until_all_pause(std::span<Thread> block, dim3 shape) {
  for (unsigned i = 0; i < block.size(); ++i) {
    if (block[i].state != State::runnable) continue;
    running = &block[i];
    threadIdx = {i % shape.x, i / shape.x % shape.y, i / shape.x / shape.y};
    switch_fiber(scheduler, *running);
  }
}

// Returns whether any warp was ready. As on a GPU, a shuffle does not order memory accesses.
bool complete_shuffles(std::span<Thread> block) {
  bool any_ready = false;
  for (size_t first = 0; first + kWarpSize <= block.size(); first += kWarpSize) {
    const std::span<Thread> warp = block.subspan(first, kWarpSize);
    if (!all_are(State::at_shuffle, warp)) continue;
    for (unsigned lane = 0; lane < kWarpSize; ++lane) {
      warp[lane].received = warp[lane ^ warp[lane].partner_bits].offered;
      warp[lane].state = State::runnable;
    }
    any_ready = true;
  }
  return any_ready;
}

void run_block(std::span<Thread> block, dim3 shape) {
  release_block(block);
  while (true) {
    run_until_all_pause(block, shape);
    if (complete_shuffles(block)) continue;
    if (all_are(State::finished, block)) break;
    if (!all_are(State::at_barrier, block)) fail("some threads never reach a barrier or shuffle that others wait at");
    release_block(block);
  }
  observe(arrival);
}

}  // namespace

void __syncthreads() {
  publish(arrival);
  pause_at(State::at_barrier);
  observe(departure);
}

float __shfl_xor_sync(unsigned lanes, float value, int partner_bits) {
  if (lanes != 0xffffffff) fail("only shuffles of a whole warp are emulated");
  running->offered = value;
  running->partner_bits = partner_bits;
  pause_at(State::at_shuffle);
  return running->received;
}

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorInvalidConfiguration ? "invalid configuration argument" : "unknown error";
}

cudaError_t emulator::run_grid(dim3 grid, dim3 shape, void (*kernel)(const void*), const void* arguments) {
  const unsigned thread_count = shape.x * shape.y * shape.z;
  if (grid.x == 0 || grid.y == 0 || grid.y > kMostBlocksInY || thread_count == 0 || thread_count > kMostThreads) {
    return cudaErrorInvalidConfiguration;
  }
  if (grid.z != 1) fail("only grids of one or two dimensions are emulated");

  static unsigned fiber_count = 0;
  while (fiber_count < thread_count) create_fiber(threads[fiber_count++]);
  if (__tsan_get_current_fiber) scheduler.tsan_fiber = __tsan_get_current_fiber();

  current_kernel = kernel;
  current_arguments = arguments;
  for (unsigned y = 0; y < grid.y; ++y) {
    for (unsigned x = 0; x < grid.x; ++x) {
      blockIdx = {x, y, 0};
      run_block({threads, thread_count}, shape);
    }
  }
  return cudaSuccess;
}
