// Mocks NCCL for rank 0 of WORLD_SIZE. Each call is logged with the bytes that a ring would put on this rank's link.
#include <cstdlib>
#include <cstring>

#include "null_gpu.h"

namespace null_gpu {
namespace {

constexpr int SUCCESS = 0, INVALID_ARGUMENT = 4, VERSION = 23007, UNIQUE_ID_BYTES = 128;
constexpr size_t ITEM_BYTES[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};  // by ncclDataType_t

size_t ranks() { return getenv("WORLD_SIZE") ? atoi(getenv("WORLD_SIZE")) : 1; }

int transfer(const char* name, const void* buffer, size_t items_on_link, int type, cudaStream_t stream) {
  if (items_on_link && !is_on_device(buffer)) {
    illegal("a collective on host memory");
    return INVALID_ARGUMENT;
  }
  enqueue(stream);
  Line("network").on(stream).text("name", name).number("bytes", items_on_link * ITEM_BYTES[type]);
  return SUCCESS;
}

int answer(int* place, int value) {
  *place = value;
  return SUCCESS;
}

}  // namespace

extern "C" {

int ncclGetVersion(int* version) { return answer(version, VERSION); }
int ncclCommGetAsyncError(void*, int* error) { return answer(error, SUCCESS); }
int ncclCommCount(void*, int* count) { return answer(count, ranks()); }
int ncclCommUserRank(void*, int* rank) { return answer(rank, 0); }

int ncclGetUniqueId(char* id) {
  memset(id, 1, UNIQUE_ID_BYTES);
  return SUCCESS;
}

int ncclCommInitRankConfig(void** communicator) {
  *communicator = new char;
  return SUCCESS;
}

int ncclAllReduce(void* sent, void*, size_t count, int type, int, void*, cudaStream_t stream) {
  return transfer("all-reduce", sent, 2 * count * (ranks() - 1) / ranks(), type, stream);
}

int ncclReduceScatter(void* sent, void*, size_t count_a_rank, int type, int, void*, cudaStream_t stream) {
  return transfer("reduce-scatter", sent, count_a_rank * (ranks() - 1), type, stream);
}

int ncclAllGather(void* sent, void*, size_t count_a_rank, int type, void*, cudaStream_t stream) {
  return transfer("all-gather", sent, count_a_rank * (ranks() - 1), type, stream);
}

int ncclAlltoAll(void* sent, void*, size_t count_a_rank, int type, void*, cudaStream_t stream) {
  return transfer("all-to-all", sent, count_a_rank * (ranks() - 1), type, stream);
}

int ncclBcast(void* buffer, size_t count, int type, int, void*, cudaStream_t stream) {
  return transfer("broadcast", buffer, ranks() > 1 ? count : 0, type, stream);
}

int ncclSend(void* sent, size_t count, int type, int peer, void*, cudaStream_t stream) {
  return transfer("send and receive", sent, peer ? count : 0, type, stream);
}

int ncclRecv(void* received, size_t count, int type, int peer, void*, cudaStream_t stream) {
  return transfer("send and receive", received, peer ? count : 0, type, stream);
}

}  // extern "C"
}  // namespace null_gpu
