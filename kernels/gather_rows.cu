// Gathers rows: output[i] = source[sources[i]], or zeros where sources[i] is -1.
//
// The backward pass is a gather too: each source row adds up the gradients of the output rows that read it. It needs
// no atomics, so the order of the additions, and with it every bit of the result, is the same on each run.

#include "common.cuh"

namespace dbert {
namespace {

constexpr int kWidestAccessBytes = 16;

// A row with more readers than this is summed by a whole block. The mask turn has thousands, and a lone warp would
// still be adding them long after the rest of the grid had finished.
constexpr int kMostReadersForOneWarp = 32;

// A chunk is what a thread moves in one memory access. The kernels count widths and columns in chunks.
template <typename Element, int Size>
struct alignas(Size * sizeof(Element)) Chunk {
  static constexpr int kSize = Size;
  Element elements[Size];
};

template <int Size>
struct Sum {
  float elements[Size];

  template <typename Addend>
  __device__ void add(const Addend addend) {
    for (int i = 0; i < Size; ++i) elements[i] += static_cast<float>(addend.elements[i]);
  }

  template <typename ChunkT>
  __device__ ChunkT rounded() const {
    ChunkT chunk;
    for (int i = 0; i < Size; ++i) chunk.elements[i] = elements[i];
    return chunk;
  }
};

// Each warp copies one output row.
template <typename ChunkT>
__global__ void copy_rows(const ChunkT* __restrict__ source, const int64_t* __restrict__ sources,
                          ChunkT* __restrict__ output, int64_t output_rows, int64_t width) {
  const int64_t row = int64_t{blockIdx.x} * kWarps + threadIdx.y;
  if (row >= output_rows) return;
  const int64_t source_row = sources[row];
  for (int64_t column = threadIdx.x; column < width; column += kLanes) {
    ChunkT chunk{};
    if (source_row >= 0) chunk = source[source_row * width + column];
    output[row * width + column] = chunk;
  }
}

// Sums the gradients of each source row's readers. Each block takes a tile of kWarps rows by kLanes columns.
template <typename ChunkT>
__global__ void sum_readers(const ChunkT* __restrict__ output_grad, const int64_t* __restrict__ readers,
                            const int64_t* __restrict__ reader_offsets, ChunkT* __restrict__ source_grad,
                            int64_t source_rows, int64_t width) {
  using SumT = Sum<ChunkT::kSize>;
  __shared__ SumT shares[kWarps][kLanes];

  const int lane = threadIdx.x, warp = threadIdx.y;
  const int64_t first_row = int64_t{blockIdx.x} * kWarps;
  const int64_t column = int64_t{blockIdx.y} * kLanes + lane;
  const bool has_column = column < width;

  const auto sum_over = [&](int64_t begin, int64_t end, int stride) {
    SumT sum{};
#pragma unroll 4  // keeps several loads in flight
    for (int64_t i = begin; i < end; i += stride) sum.add(output_grad[readers[i] * width + column]);
    return sum;
  };

  // Most rows have few readers, and each warp sums one of them.
  if (const int64_t row = first_row + warp; row < source_rows && has_column) {
    const int64_t begin = reader_offsets[row], end = reader_offsets[row + 1];
    if (end - begin <= kMostReadersForOneWarp) {
      source_grad[row * width + column] = sum_over(begin, end, 1).template rounded<ChunkT>();
    }
  }

  // The warps take the crowded rows together. All threads skip the same rows, so all reach the same barriers.
  for (int64_t row = first_row; row < first_row + kWarps && row < source_rows; ++row) {
    const int64_t begin = reader_offsets[row], end = reader_offsets[row + 1];
    if (end - begin <= kMostReadersForOneWarp) continue;
    if (has_column) shares[warp][lane] = sum_over(begin + warp, end, kWarps);
    __syncthreads();  // the shares are written
    if (has_column && warp == 0) {
      SumT sum{};
      for (int i = 0; i < kWarps; ++i) sum.add(shares[i][lane]);
      source_grad[row * width + column] = sum.template rounded<ChunkT>();
    }
    __syncthreads();  // the shares are free for the next row
  }
}

bool is_aligned(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer) % kWidestAccessBytes == 0; }

// Calls `function` with a value of the widest chunk type that tiles the rows of both tensors.
template <typename Function>
Error with_chunk_type(Dtype dtype, int64_t width, const void* input, const void* output, Function function) {
  return with_element_type(dtype, [&](auto element) {
    using Element = decltype(element);
    using Wide = Chunk<Element, kWidestAccessBytes / sizeof(Element)>;
    const bool wide_fits = width % Wide::kSize == 0 && is_aligned(input) && is_aligned(output);
    return wide_fits ? function(Wide{}) : function(Chunk<Element, 1>{});
  });
}

}  // namespace

extern "C" Error gather_rows_forward(const void* source,      // [source rows, width]
                                     const int64_t* sources,  // [output rows]
                                     void* output,            // [output rows, width]
                                     int64_t output_rows, int64_t width, Dtype dtype, cudaStream_t stream) {
  return with_chunk_type(dtype, width, source, output, [&](auto chunk) {
    using ChunkT = decltype(chunk);
    const dim3 grid(ceil_div(output_rows, kWarps));
    return launch(copy_rows<ChunkT>, grid, stream, source, sources, output, output_rows, width / ChunkT::kSize);
  });
}

extern "C" Error gather_rows_backward(const void* output_grad,        // [output rows, width]
                                      const int64_t* readers,         // output rows, sorted by their source row
                                      const int64_t* reader_offsets,  // [source rows + 1]
                                      void* source_grad,              // [source rows, width]
                                      int64_t source_rows, int64_t width, Dtype dtype, cudaStream_t stream) {
  return with_chunk_type(dtype, width, output_grad, source_grad, [&](auto chunk) {
    using ChunkT = decltype(chunk);
    const int64_t chunks = width / ChunkT::kSize;
    const dim3 grid(ceil_div(source_rows, kWarps), ceil_div(chunks, kLanes));
    return launch(sum_readers<ChunkT>, grid, stream, output_grad, readers, reader_offsets, source_grad, source_rows,
                  chunks);
  });
}

}  // namespace dbert
