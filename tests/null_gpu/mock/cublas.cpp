// Logs each matrix product, with its arithmetic. cuBLAS's own headers would double the length of each signature.
#include "null_gpu.h"

namespace null_gpu {
namespace {

constexpr int SUCCESS = 0, NOT_INITIALIZED = 1;

struct Handle {
  cudaStream_t stream = nullptr;
};

struct MatrixLayout {
  size_t rows, columns;
};

int product(cudaStream_t stream, size_t m, size_t n, size_t k, size_t batch = 1) {
  enqueue(stream);
  Line("product").on(stream).number("flop", 2 * m * n * k * batch);
  return SUCCESS;
}

int give_descriptor(void** descriptor) {
  static char any;
  *descriptor = &any;
  return SUCCESS;
}

}  // namespace

extern "C" {

int cublasCreate_v2(Handle** handle) {
  if (capture_forbids_unsafe_calls()) {
    illegal("a new cuBLAS handle during a capture");
    return NOT_INITIALIZED;
  }
  *handle = new Handle;
  return SUCCESS;
}

int cublasSetStream_v2(Handle* handle, cudaStream_t stream) {
  handle->stream = stream;
  return SUCCESS;
}

int cublasSgemm_v2(Handle* handle, int, int, int m, int n, int k) { return product(handle->stream, m, n, k); }
int cublasGemmEx(Handle* handle, int, int, int m, int n, int k) { return product(handle->stream, m, n, k); }

int cublasSgemmStridedBatched(Handle* handle, int, int, int m, int n, int k, void* /*alpha*/,  //
                              void* /*A*/, int, long, void* /*B*/, int, long, void* /*beta*/,  //
                              void* /*C*/, int, long, int batch) {
  return product(handle->stream, m, n, k, batch);
}

int cublasGemmStridedBatchedEx(Handle* handle, int, int, int m, int n, int k, void* /*alpha*/,            //
                               void* /*A*/, int, int, long, void* /*B*/, int, int, long, void* /*beta*/,  //
                               void* /*C*/, int, int, long, int batch) {
  return product(handle->stream, m, n, k, batch);
}

int cublasSgemv_v2(Handle* handle, int, int m, int n) { return product(handle->stream, m, n, 1); }

int cublasLtCreate(Handle** handle) { return cublasCreate_v2(handle); }
int cublasLtMatmulDescCreate(void** descriptor) { return give_descriptor(descriptor); }
int cublasLtMatmulPreferenceCreate(void** descriptor) { return give_descriptor(descriptor); }

int cublasLtMatrixLayoutCreate(MatrixLayout** layout, int /*type*/, size_t rows, size_t columns) {
  *layout = new MatrixLayout{rows, columns};
  return SUCCESS;
}

int cublasLtMatmulAlgoGetHeuristic(void*, void*, void*, void*, void*, void*, void*, int, void*, int* found) {
  *found = 1;
  return SUCCESS;
}

int cublasLtMatmul(Handle*, void*, void* /*alpha*/, void*, MatrixLayout* a, void*, MatrixLayout* /*b*/, void* /*beta*/,
                   void*, MatrixLayout* /*c*/, void*, MatrixLayout* result, void* /*algorithm*/, void* /*workspace*/,
                   size_t, cudaStream_t stream) {
  return product(stream, result->rows, result->columns, a->rows * a->columns / result->rows);
}

}  // extern "C"
}  // namespace null_gpu
