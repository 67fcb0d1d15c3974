// Mocks streams and events. Work is done as soon as it is queued, so a wait is only logged, or refused in a capture.
#include "null_gpu.h"

namespace null_gpu {
namespace {

// A cudaEvent_t points to one. None is freed, so that an address in the log means one event.
struct Event {
  size_t graph = 0;  // in whose capture it was last recorded
};

size_t& captured_in(cudaEvent_t event) { return reinterpret_cast<Event*>(event)->graph; }

cudaError_t create(cudaStream_t* stream) {
  *stream = reinterpret_cast<cudaStream_t>(new char);
  return cudaSuccess;
}

}  // namespace

extern "C" {

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int) { return create(stream); }
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) { return create(stream); }

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  if (graph_of(stream) || capture_forbids_unsafe_calls()) return illegal("a wait for a stream during a capture");
  Line("sync").text("name", "stream").on(stream);
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  if (open_graph()) return illegal("a wait for the device during a capture");
  Line("sync").text("name", "device");
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  *event = reinterpret_cast<cudaEvent_t>(new Event);
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  captured_in(event) = graph_of(stream);
  Line("record").on(stream).number("handle", reinterpret_cast<size_t>(event));
  return cudaSuccess;
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  cudaEventRecord(event, stream);
  if (flags & cudaEventRecordExternal) captured_in(event) = 0;  // each replay records it anew, for all to see
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  if (captured_in(event)) return illegal("a query of an event that was captured");
  if (capture_forbids_unsafe_calls()) return illegal("a query of an event during a capture");
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  Line("sync").text("name", "event");
  return cudaEventQuery(event);
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t, cudaEvent_t) {
  *milliseconds = 10;  // callers divide by it
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  if (open_graph() && captured_in(event) == open_graph()) {
    if (!stream || stream == cudaStreamLegacy) {
      return illegal("the default stream waits for a capture", cudaErrorStreamCaptureImplicit);
    }
    join_capture(stream);
  } else if (graph_of(stream)) {
    return illegal("a capture waits for other work", cudaErrorStreamCaptureIsolation);
  }
  Line("wait").on(stream).number("handle", reinterpret_cast<size_t>(event));
  return cudaSuccess;
}

}  // extern "C"
}  // namespace null_gpu
