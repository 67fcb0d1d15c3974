// Captures streams into graphs, one capture at a time, and replays them.
#include <unistd.h>

#include <set>
#include <utility>

#include "null_gpu.h"

namespace null_gpu {
namespace {

// Both a cudaGraph_t and a cudaGraphExec_t point to one.
struct Graph {
  size_t id;
  size_t nodes = 0;
};

struct Capture {
  Graph* graph = nullptr;  // while one is in progress
  std::set<cudaStream_t> streams;
  cudaStreamCaptureMode mode;
  pid_t thread;
  bool is_spoiled = false;
};

size_t graphs_begun = 0;
thread_local cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;

}  // namespace

size_t open_graph() {
  auto lock = locked();
  return the<Capture>().graph ? the<Capture>().graph->id : 0;
}

size_t graph_of(cudaStream_t stream) {
  auto lock = locked();
  return the<Capture>().streams.count(stream) ? open_graph() : 0;
}

void join_capture(cudaStream_t stream) {
  auto lock = locked();
  the<Capture>().streams.insert(stream);
}

void spoil_capture() { the<Capture>().is_spoiled = true; }

// The rule is in CUDA's documentation of cudaThreadExchangeStreamCaptureMode.
bool capture_forbids_unsafe_calls() {
  auto lock = locked();
  auto& capture = the<Capture>();
  if (!capture.graph) return false;
  if (thread_mode == cudaStreamCaptureModeRelaxed || capture.mode == cudaStreamCaptureModeRelaxed) return false;
  bool is_global = thread_mode == cudaStreamCaptureModeGlobal && capture.mode == cudaStreamCaptureModeGlobal;
  return is_global || capture.thread == gettid();
}

void enqueue(cudaStream_t stream) {
  auto lock = locked();
  if (graph_of(stream)) {
    the<Capture>().graph->nodes++;
  } else if (open_graph()) {
    // A GPU would run it once, without an error, and no replay would.
    Line("illegal").text("name", "work on a stream that the capture does not hold");
  }
}

extern "C" {

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(thread_mode, *mode);
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  auto lock = locked();
  the<Capture>() = {new Graph{++graphs_begun}, {stream}, mode, gettid()};
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t, cudaGraph_t* graph) {
  auto lock = locked();
  Capture ended = std::exchange(the<Capture>(), {});
  *graph = ended.is_spoiled ? nullptr : reinterpret_cast<cudaGraph_t>(ended.graph);
  return ended.is_spoiled ? fail(cudaErrorStreamCaptureInvalidated) : cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  auto held = the<Capture>().is_spoiled ? cudaStreamCaptureStatusInvalidated : cudaStreamCaptureStatusActive;
  *status = graph_of(stream) ? held : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status, unsigned long long* id,
                                     cudaGraph_t* graph, const cudaGraphNode_t**, const cudaGraphEdgeData**,
                                     size_t* dependencies) {
  if (id) *id = graph_of(stream);
  if (graph) *graph = graph_of(stream) ? reinterpret_cast<cudaGraph_t>(the<Capture>().graph) : nullptr;
  if (dependencies) *dependencies = 0;
  return cudaStreamIsCapturing(stream, status);
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t*, size_t* count) {
  *count = reinterpret_cast<Graph*>(graph)->nodes;
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long) {
  *executable = reinterpret_cast<cudaGraphExec_t>(graph);
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  Line("replay").on(stream).number("handle", reinterpret_cast<Graph*>(executable)->id);
  return cudaSuccess;
}

}  // extern "C"
}  // namespace null_gpu
