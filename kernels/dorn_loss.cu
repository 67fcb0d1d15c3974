// Computes DORN's scores and their loss (Eq. 8-11) in one kernel, for contexts of any length that lie end to end.
//
// Eq. 8 averages (W h_i) . h_j over j, which is (W h_i) . mean(h): linear in the context's length. One block takes
// one context, and all arithmetic is in float32. The forward pass leaves two things for the backward pass: each
// context's mean state, and each row's slope, the derivative of the loss by the row's unscaled score.

#include <cmath>

#include "common.cuh"

namespace dbert {
namespace {

constexpr unsigned kAllLanes = 0xffffffff;

// Sums over a warp. Every lane gets the same bits.
__device__ float warp_sum(float value) {
  for (int bit = kLanes / 2; bit > 0; bit /= 2) value += __shfl_xor_sync(kAllLanes, value, bit);
  return value;
}

__device__ float warp_max(float value) {
  for (int bit = kLanes / 2; bit > 0; bit /= 2) value = fmaxf(value, __shfl_xor_sync(kAllLanes, value, bit));
  return value;
}

// Holds the range of rows of this block's context.
struct Context {
  int64_t begin, end;

  __device__ explicit Context(const int64_t* offsets) : begin(offsets[blockIdx.x]), end(offsets[blockIdx.x + 1]) {}
  __device__ float length() const { return static_cast<float>(end - begin); }
};

// Computes the logarithm of Eq. 9 or 10. A whole warp constructs it together.
class LogSoftmax {
 public:
  __device__ LogSoftmax(const float* scores, Context context) {
    const int64_t first_row = context.begin + threadIdx.x;
    float peak = -INFINITY;
    for (int64_t row = first_row; row < context.end; row += kLanes) peak = fmaxf(peak, scores[row]);
    peak_ = warp_max(peak);
    float total = 0;
    for (int64_t row = first_row; row < context.end; row += kLanes) total += expf(scores[row] - peak_);
    log_total_ = logf(warp_sum(total));
  }

  // The two terms stay apart, since a large peak would round the small one away.
  __device__ float operator()(float score) const { return (score - peak_) - log_total_; }

 private:
  float peak_, log_total_;
};

// Writes the mean of the context's states, with one thread for each column.
template <typename Element>
__device__ void average_states(const Element* states, Context context, int64_t hidden, float* mean) {
  for (int64_t column = threadIdx.y * kLanes + threadIdx.x; column < hidden; column += kThreads) {
    float total = 0;
    for (int64_t row = context.begin; row < context.end; ++row) {
      total += static_cast<float>(states[row * hidden + column]);
    }
    mean[column] = total / fmaxf(context.length(), 1);
  }
}

// Writes the scores of Eq. 8, with one warp for each row.
template <typename Element>
__device__ void score_rows(const Element* projected, const float* mean, Context context, int64_t hidden, float scale,
                           float* scores) {
  for (int64_t row = context.begin + threadIdx.y; row < context.end; row += kWarps) {
    float product = 0;
    for (int64_t column = threadIdx.x; column < hidden; column += kLanes) {
      product += static_cast<float>(projected[row * hidden + column]) * mean[column];
    }
    product = warp_sum(product);
    if (threadIdx.x == 0) scores[row] = scale * product;
  }
}

// Computes Eq. 9-11 in one warp. Returns KL(P_hat || P), and overwrites each score with its slope.
__device__ float divergence_and_slopes(float* scores, const float* gold_scores, Context context, float scale) {
  const LogSoftmax log_predicted(scores, context), log_gold(gold_scores, context);
  const auto predicted = [&](int64_t row) { return expf(log_predicted(scores[row])); };
  const auto log_ratio = [&](int64_t row) { return log_predicted(scores[row]) - log_gold(gold_scores[row]); };

  float divergence = 0;
  for (int64_t row = context.begin + threadIdx.x; row < context.end; row += kLanes) {
    divergence += predicted(row) * log_ratio(row);
  }
  divergence = warp_sum(divergence);

  for (int64_t row = context.begin + threadIdx.x; row < context.end; row += kLanes) {
    scores[row] = scale * predicted(row) * (log_ratio(row) - divergence);
  }
  return divergence;
}

// The mean and the scores pass between warps through the outputs, not shared memory, so no size has a limit.
template <typename Element>
__global__ void forward(const Element* __restrict__ projected, const Element* __restrict__ states,
                        const float* __restrict__ gold_scores, const int64_t* __restrict__ offsets, float* losses,
                        float* means, float* slopes, int64_t hidden, float scale) {
  const Context context(offsets);
  float* const mean = means + blockIdx.x * hidden;
  float* const scores = slopes;

  average_states(states, context, hidden, mean);
  __syncthreads();  // the mean is written
  score_rows(projected, mean, context, hidden, scale, scores);
  __syncthreads();  // the scores are written
  if (threadIdx.y == 0) {
    const float loss = divergence_and_slopes(scores, gold_scores, context, scale);
    if (threadIdx.x == 0) losses[blockIdx.x] = loss;
  }
}

// Each thread takes a column. All the states of a context get one gradient, since they act only through their mean.
template <typename Element>
__global__ void backward(const float* __restrict__ loss_grads, const Element* __restrict__ projected,
                         const float* __restrict__ means, const float* __restrict__ slopes,
                         const int64_t* __restrict__ offsets, Element* __restrict__ projected_grad,
                         Element* __restrict__ states_grad, int64_t hidden) {
  const Context context(offsets);
  const float loss_grad = loss_grads[blockIdx.x];

  for (int64_t column = threadIdx.y * kLanes + threadIdx.x; column < hidden; column += kThreads) {
    const float mean = means[blockIdx.x * hidden + column];
    float mean_grad = 0;
    for (int64_t row = context.begin; row < context.end; ++row) {
      const float product_grad = loss_grad * slopes[row];
      projected_grad[row * hidden + column] = product_grad * mean;
      mean_grad += product_grad * static_cast<float>(projected[row * hidden + column]);
    }
    for (int64_t row = context.begin; row < context.end; ++row) {
      states_grad[row * hidden + column] = mean_grad / context.length();
    }
  }
}

}  // namespace

extern "C" Error dorn_loss_forward(const void* projected,     // [rows, hidden]: W h
                                   const void* states,        // [rows, hidden]: h
                                   const float* gold_scores,  // [rows]: y
                                   const int64_t* offsets,    // [contexts + 1], rising from 0 to rows
                                   float* losses,             // [contexts]
                                   float* means,              // [contexts, hidden]
                                   float* slopes,             // [rows]
                                   int64_t contexts, int64_t hidden, float scale, Dtype dtype, cudaStream_t stream) {
  return with_element_type(dtype, [&](auto element) {
    return launch(forward<decltype(element)>, dim3(contexts), stream, projected, states, gold_scores, offsets, losses,
                  means, slopes, hidden, scale);
  });
}

extern "C" Error dorn_loss_backward(const float* loss_grads,  // [contexts]
                                    const void* projected,    // [rows, hidden]
                                    const float* means,       // [contexts, hidden]
                                    const float* slopes,      // [rows]
                                    const int64_t* offsets,   // [contexts + 1]
                                    void* projected_grad,     // [rows, hidden]
                                    void* states_grad,        // [rows, hidden]
                                    int64_t contexts, int64_t hidden, Dtype dtype, cudaStream_t stream) {
  return with_element_type(dtype, [&](auto element) {
    return launch(backward<decltype(element)>, dim3(contexts), stream, loss_grads, projected, means, slopes, offsets,
                  projected_grad, states_grad, hidden);
  });
}

}  // namespace dbert
