#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "engine/backend/attention.h"
#include "engine/backend/buffer.h"
#include "engine/backend/fast_kernel.h"
#include "engine/backend/formulas.h"
#include "engine/backend/packing.h"
#include "engine/backend/token_score.h"
#include "engine/backend/views.h"
#include "engine/quant/coding.h"
#include "engine/quant/hadamard.h"
#include "engine/quant/stored_matrix.h"

namespace kvlab {

struct BackendTraits {
  Type type = Type::kF32;  // The type of activations and decoded weights.
  // Whether the device has memory separate from the host's, as a GPU does. If so, weights must be
  // copied to it, and the residual stream can be offloaded to the host.
  bool discrete = false;
  int64_t token_tile = 0;  // The preferred number of tokens to process at once.
  int64_t vocab_tile = 0;
  int64_t scratch_bytes = 0;  // Device memory that the backend reserves for its own temporaries.
  // If this is above 1, GroupedMatMul() is fastest when each group's rows are a multiple of it.
  int64_t group_rows = 1;
};

enum class Place { kDevice, kHost };

// The arguments of one Backend::Decode().
struct Decoding {
  StoredMatrix weights;
  Matrix out;
};

// Says that the next `rows` rows of Backend::GroupedMatMul()'s input are multiplied by `weight`.
struct RowGroup {
  int64_t rows = 0;
  Matrix weight;
};

// Says where Backend::AddRows() adds each row of its input. Each array has an entry for each row.
struct RowTargets {
  // Input row i is added to row rows[i] of the sums, or skipped if that is -1. No index but -1 may
  // repeat. If `rows` is null, row i goes to row i.
  const int32_t* rows = nullptr;
  const float* weights = nullptr;  // Factors for the rows, which are all 1 if this is null.
  // If next[i] is not 0, input row j = i + next[i] is added after row i, to the same row of the
  // sums, and rows[j] must be -1. `next` may be null.
  const int32_t* next = nullptr;
  bool from_zero = false;  // If set, the rows that are added to are first set to 0.

  KVLAB_HD int64_t Row(int64_t i) const { return rows != nullptr ? rows[i] : i; }
  KVLAB_HD float Weight(int64_t i) const { return weights != nullptr ? weights[i] : 1; }
  // Returns the input row that is added after input row i, to the same row of the sums, or -1 if
  // there is none.
  KVLAB_HD int64_t After(int64_t i) const {
    return next != nullptr && next[i] != 0 ? i + next[i] : -1;
  }
};

// The arguments of Backend::CodeRows(). Each vector of `x` goes through the steps below in order,
// in fp32, and is then written to `out`. A step that is left at its default does nothing.
struct RowsCall {
  Heads x;    // It may be fp32.
  Heads out;  // It may be fp32, and it may be `x`.
  HadamardRotation enter;
  // `*flag` is set to 1 if the rotated vector holds a NaN or a magnitude above `limit`.
  int32_t* flag = nullptr;
  float limit = 0;
  Coding coding;
  float gain = 1;          // Multiplies the dequantized vector.
  HadamardRotation leave;  // This rotation is undone.

  bool DoesNothing() const {
    return x.data == out.data && flag == nullptr && coding.group_count == 0 && gain == 1 &&
           enter == HadamardRotation{} && leave == HadamardRotation{};
  }
};

// The arguments of Backend::DeltaRule(), the recurrence of a Gated DeltaNet layer. Each value head
// h has a matrix S in `state`, and reads key head h / (value_heads / key_heads). For each token in
// turn, with query q, key k, value v and gate inputs `a` and `b`:
//   S *= exp(-exp(a_log) softplus(a + dt_bias));  S += sigmoid(b) k (v - S^T k)^T;  out = S^T q
struct DeltaRuleCall {
  Heads queries;                   // [tokens, key_heads, key_dim], normalized and scaled.
  Heads keys;                      // [tokens, key_heads, key_dim], with norms of at most 1.
  Heads values;                    // [tokens, value_heads, value_dim]
  Matrix a;                        // [tokens, value_heads]
  Matrix b;                        // [tokens, value_heads]
  const float* a_log = nullptr;    // [value_heads]
  const float* dt_bias = nullptr;  // [value_heads]
  float* state = nullptr;          // [value_heads, key_dim, value_dim], carried to the next call.
  Heads out;                       // [tokens, value_heads, value_dim]

  DeltaRuleCall Tokens(int64_t first, int64_t count) const {
    DeltaRuleCall part = *this;
    for (Heads* x : {&part.queries, &part.keys, &part.values, &part.out}) {
      *x = x->Tokens(first, count);
    }
    for (Matrix* x : {&part.a, &part.b}) *x = x->Rows(first, count);
    return part;
  }
};

// The arguments of Backend::DeltaNet(), which runs a convolution, normalizes queries and keys,
// applies the delta rule, and then normalizes and gates `rule.out`. A backend that works on chunks
// of tokens may let a NaN in one token spread to the 15 tokens before it.
struct DeltaNetCall {
  Matrix input;                 // [taps - 1 + tokens, channels]: each row is q, then k, then v.
  const float* conv = nullptr;  // [taps, channels]
  Matrix mixed;  // [tokens, channels]: the convolution's output; `rule` reads q, k and v here.
  const float* query_scale = nullptr;  // [key_dim]
  const float* key_scale = nullptr;
  float length_epsilon = 0;
  DeltaRuleCall rule;
  const float* output_norm = nullptr;  // [value_dim]
  float output_epsilon = 0;
  Heads gate;  // [tokens, value_heads, value_dim]
};

// The interface through which a model allocates memory and computes on a device.
//
// Unless a comment says otherwise, views and pointers refer to this backend's Place::kDevice
// buffers, which the host must not read directly. Views are non-empty, have the type traits().type,
// and may have any stride and offset. Operations take effect in order, but may do so after they
// return. Sums are made in fp32 or better and in a fixed order. Only a quantizer may turn a NaN
// into a number. Only one thread at a time may use a backend.
class Backend {
 public:
  virtual ~Backend() = default;

  // Names the device and the optional kernels in use. DeviceKind() parses this string.
  virtual std::string Name() const = 0;
  virtual BackendTraits traits() const = 0;
  // Call this after a failure. It waits for the device, and returns true if it is now unusable.
  virtual bool Lost() { return false; }

  virtual bool Uses(FastKernel /*kernel*/) const { return false; }
  // Whether the backend has caught `kernel` giving a wrong result, and used another in its place.
  virtual bool CaughtWrong(FastKernel /*kernel*/) const { return false; }
  // Disables `kernel` permanently. This may be called only before the first job.
  virtual void GiveUp(FastKernel /*kernel*/) {}

  // These synchronize the backend with another program's cudaStream_t. After StartAfter(), the
  // backend's new work waits for all that `stream` has queued. After FinishBefore(), new work on
  // `stream` waits for all that the backend has queued.
  virtual void StartAfter(void* /*stream*/) {}
  virtual void FinishBefore(void* /*stream*/) {}

  // Returns uninitialized memory, or fails with kOutOfMemory. Only Copy() accepts a kHost buffer.
  virtual Buffer Allocate(int64_t bytes, Place place) = 0;
  virtual int64_t FreeBytes() const = 0;
  MemoryMeter& meter() { return meter_; }

  // The caller may overwrite `host` as soon as this returns.
  virtual void Upload(const void* host, int64_t bytes, void* to) = 0;
  // Waits for all earlier operations to finish, and then copies to `host`.
  virtual void Download(const void* from, int64_t bytes, void* host) = 0;
  // Copies between two buffers that do not overlap. Each may be on the device or on the host.
  virtual void Copy(const void* from, int64_t bytes, void* to) = 0;
  virtual void Zero(void* to, int64_t bytes) = 0;
  // Copies row r of `from` to row r of `to`, for each of the `count` indices r in `rows`.
  virtual void CopyRows(const Matrix& from, const int32_t* rows, int64_t count,
                        const Matrix& to) = 0;
  // Copies row rows[i] of `from` to row i of `to`, for each row of `to`.
  virtual void GatherRows(const Matrix& from, const int32_t* rows, const Matrix& to) = 0;

  // Returns an address from which Decode() can read the weights at `host`. A GPU copies them to the
  // device buffer `room`, and the copy waits only for earlier Decode() calls. A CPU returns `host`
  // itself, so those bytes must stay unchanged until they are decoded.
  virtual const void* Stage(const void* host, int64_t bytes, void* room) = 0;
  // Dequantizes `weights`, whose pointers come from Stage(). The rows of `out` must be contiguous.
  virtual void Decode(const StoredMatrix& weights, const Matrix& out) = 0;
  // Decodes several matrices, which a GPU does in few launches. After this call, even with an empty
  // list, any operation can read the weights that Stage() has been given so far.
  virtual void DecodeAll(std::span<const Decoding> decodings);

  // Computes out = factor * x. On any backend, each view may be fp32 or bf16. `out` may be `x`.
  virtual void Convert(const Heads& x, float factor, const Heads& out) = 0;
  // Computes out = x w^T, or out += x w^T if `accumulate` is set. Whatever traits().type is, `out`
  // alone may be fp32, or all three matrices may be.
  virtual void MatMul(const Matrix& x, const Matrix& w, bool accumulate, const Matrix& out) = 0;
  // Like MatMul() without `accumulate`, but each group of consecutive rows has its own weights. All
  // the weights have the same shape and stride.
  virtual void GroupedMatMul(const Matrix& x, std::span<const RowGroup> groups, const Matrix& out);
  // For each head, adds x^T y, the sum of the tokens' outer products, to `sums`, which is [x.dim,
  // heads, y.dim] in fp32. `x` and `y` may both be fp32, and either may have a `head_stride` of 0.
  virtual void AddOuterProducts(const Heads& x, const Heads& y, const Heads& sums) = 0;
  // Adds `bias` to every row of `x`, which may be fp32 on any backend.
  virtual void AddBias(const float* bias, const Matrix& x) = 0;
  // Adds the rows of `x` to rows of `sums`. Either may be fp32.
  virtual void AddRows(const Matrix& x, const RowTargets& targets, const Matrix& sums) = 0;
  // Picks the top `count` experts for each row of fp32 router `logits`, as RouteToken() does.
  // `chosen` and `weights` are [rows, count].
  virtual void Route(const Matrix& logits, int count, bool over_chosen, int32_t* chosen,
                     float* weights) = 0;
  // Computes x = cap * tanh(x / cap). `x` must be fp32.
  virtual void SoftCap(float cap, const Matrix& x) = 0;
  // Divides each vector by its RMS, and multiplies it by `weight`, [dim]. `out` may be `x`.
  virtual void RmsNorm(const Heads& x, const float* weight, float epsilon, const Heads& out) = 0;
  // Adds the RmsNorm() of each row of `x` to that row of `sums`. It may overwrite `x`.
  virtual void AddRmsNorm(const Matrix& x, const float* weight, float epsilon,
                          const Matrix& sums) = 0;
  // Applies RoPE: channels i and i + pairs rotate by the fp32 angle position * frequencies[i].
  virtual void Rope(const float* frequencies, int pairs, int64_t first_position,
                    const Heads& x) = 0;
  // Multiplies each element of `x` by activation(gate). Gated() has the exact formulas.
  virtual void Gate(const Heads& gate, Activation activation, const Heads& x) = 0;
  // out[t] = silu(the sum over j of weight[j] * x[t + j]), channel by channel. `x` has taps - 1
  // more rows than `out`, and `weight` is [taps, channels].
  virtual void CausalConv(const Matrix& x, const float* weight, const Matrix& out) = 0;
  virtual void DeltaRule(const DeltaRuleCall& call) = 0;
  // By default this calls CausalConv(), RmsNorm(), DeltaRule() and Gate(). A backend may fuse them.
  virtual void DeltaNet(const DeltaNetCall& call);
  virtual void Attend(const AttentionCall& call) = 0;
  // `part` and `part_log_sum` hold attention over some tokens, and `out` and `log_sum` hold
  // attention over others. This updates `out` and `log_sum` to cover both sets. `out` is contiguous
  // fp32, and the shapes are as in an AttentionCall.
  virtual void MergeAttention(const Heads& part, const float* part_log_sum, float* out,
                              float* log_sum) = 0;

  // Quantizes vectors into a packed cache's pages, whose bits for those tokens must still be zeros.
  // If a format quantizes a block's tokens together, the call must cover whole blocks.
  virtual void EncodeTokens(const PackingCall& call) = 0;
  virtual void DecodeTokens(const PackingCall& call) = 0;
  // On a GPU, this rounds the decoded keys and values to bf16, whatever the type of the queries.
  virtual void AttendPacked(const PackedAttentionCall& call) = 0;

  // The operations from here to NearestCentroids() give identical results on every backend. To
  // "code" a vector is to quantize it and then dequantize it. Except for CodeRows(), they take only
  // fp32 vectors, and code them in place.

  virtual void CodeRows(const RowsCall& call) = 0;
  // Splits `x` into whole blocks of `block` rows, and codes each column of a block as one vector.
  virtual void CodeColumns(const Coding& coding, int block, const Matrix& x) = 0;
  // Quantizes and dequantizes blocks of tokens, after evening out their row and column variances.
  virtual void CodeBalanced(const Coding& coding, const Balancing& call) = 0;
  // Quantizes and dequantizes the rows in order, with error feedback. Row i belongs to group
  // key_groups[i], and `debts` holds each group's latest quantization error. That error is added to
  // row i before it is quantized, and is then replaced by row i's own error.
  virtual void CodeRowsWithDebt(const Coding& coding, const int32_t* key_groups,
                                const Matrix& debts, const Matrix& x) = 0;
  // For each group of channels in each row, finds the scale in `coding.dictionary` that quantizes
  // it best. Writes the indices of those scales to `entries`, which is [rows, coding.group_count].
  virtual void ChooseEntries(const Coding& coding, const Matrix& x, int32_t* entries) = 0;
  // These two cluster the rows of `x`, and set groups[i] to row i's cluster. The first goes by the
  // signs of a row's first `bits` channels, and the second by its nearest centroid.
  virtual void SignGroups(const Matrix& x, int bits, int32_t* groups) = 0;
  virtual void NearestCentroids(const Matrix& x, const Matrix& centroids, int32_t* groups) = 0;

  virtual void AddAttentionReceived(const ReceivedCall& call) = 0;
  // `x` has fp32 attention scores, with a row for each key and a column for each query. This turns
  // them into probabilities, exp(x[i][j] - log_sums[j]), and then scales each key's row to
  // length 1. It works even if a whole row would underflow.
  virtual void UnitProfiles(const float* log_sums, const Matrix& x) = 0;
  // Adds row i of `x`, which must be fp32, to row groups[i] of `sums`, [group_count, x.cols].
  virtual void AddRowsByGroup(const Matrix& x, const int32_t* groups, int group_count,
                              double* sums) = 0;
  // dots[i] is the dot product of row i of `x` and row i of `y`, all in fp32.
  virtual void RowDots(const Matrix& x, const Matrix& y, float* dots) = 0;
  // Adds the sum of x^2 to sums[0], and the sum of (y - x)^2 to sums[1]. Either input may be fp32.
  virtual void AddSquaredError(const Heads& x, const Heads& y, double* sums) = 0;
  // Sets `flag` to 1 if `x`, which may be fp32, holds a NaN or a magnitude above `limit`.
  virtual void FlagBeyond(const Matrix& x, float limit, int32_t* flag) = 0;
  // Adds one slice of the vocabulary to scores[t], the running sums from which token t's KL is
  // computed. `reference` and `arm` are fp32 logits, with a row for each token and a column for
  // each id from `first_id` on.
  virtual void ScoreLogits(const Matrix& reference, const Matrix& arm, int32_t first_id,
                           const int32_t* true_ids, TokenScore* scores) = 0;

 private:
  MemoryMeter meter_;
};

// Writes the transpose of `x` to `out`. Either may be fp32, even if the backend's own type is not.
inline void Transpose(Backend& backend, const Matrix& x, const Matrix& out) {
  const auto cols = static_cast<int>(x.cols);
  backend.Convert({x.data, x.type, x.rows, cols, 1, x.stride, 1}, 1,
                  {out.data, out.type, x.rows, cols, 1, 1, out.stride});
}

template <typename T>
void UploadAll(Backend& backend, const std::vector<T>& values, T* to) {
  backend.Upload(values.data(), static_cast<int64_t>(values.size() * sizeof(T)), to);
}

template <typename T>
std::vector<T> DownloadAll(Backend& backend, const T* from, int64_t count) {
  std::vector<T> values(count);
  backend.Download(from, static_cast<int64_t>(values.size() * sizeof(T)), values.data());
  return values;
}

}  // namespace kvlab
