// A compressed KV cache for inference engines. docs/reference/library.md has an example.
//
// Only one thread at a time may use a cache. A function that returns an int returns 0 on success,
// and otherwise kvlab_error() says what went wrong. A call that is refused changes nothing.
#ifndef KVLAB_H_
#define KVLAB_H_

// NOLINTBEGIN: this is C.
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { KVLAB_OK, KVLAB_REFUSED, KVLAB_OUT_OF_MEMORY, KVLAB_FAILED };
enum { KVLAB_FP32, KVLAB_BF16 };
enum { KVLAB_CPU = -1 };

typedef struct kvlab_cache kvlab_cache;

// An array of shape [tokens, heads, dim], on the cache's device and of its type. The strides count
// elements, and the `dim` elements of a vector are contiguous.
typedef struct {
  void* data;
  int64_t tokens, heads, dim;
  int64_t token_stride, head_stride;
} kvlab_heads;

// The memory that a cache takes on its device, in bytes.
typedef struct {
  int64_t tokens;   // The packed keys and values of all sequences.
  int64_t pages;    // The memory allocated for `tokens`, in pages that may be partly empty.
  int64_t tables;   // The quantizers' fitted arrays, which do not grow.
  int64_t scratch;  // Working memory, which does not grow.
} kvlab_sizes;

// Opens an empty cache in the format of `file`, which `kvctl export` wrote. `device` is KVLAB_CPU
// or the number of a CUDA device. `type` is KVLAB_FP32 or KVLAB_BF16, and is the element type of
// every kvlab_heads that later calls pass.
int kvlab_open(const char* file, int device, int type, kvlab_cache** cache);
void kvlab_close(kvlab_cache* cache);

// Returns the file's settings, model and measured figures as JSON. It lasts as long as the cache.
const char* kvlab_describe(const kvlab_cache* cache);

// In the calls below, `sequence` is any number that the caller chooses to identify a text, and
// `layer` is the model's number for a layer that has a cache. On a GPU, the work takes place in
// order with the other work of `stream`, a cudaStream_t. Each call makes the cache's GPU the
// thread's current one. On the CPU, `stream` is ignored, and OpenMP's settings give the number of
// threads.

// Compresses and stores a sequence's next tokens. A sequence's positions count from 0, and `keys`
// must already have been rotated by RoPE.
int kvlab_append(kvlab_cache* cache, int64_t sequence, int layer, const kvlab_heads* keys,
                 const kvlab_heads* values, void* stream);

// Writes softmax(scale * q k^T) v to `out`, with the causal mask and the layer's sliding window. N
// `queries` are those of the sequence's last N tokens, which must all come from the latest
// kvlab_append(). `sinks` is null, or has an extra fp32 logit for the softmax of each query head,
// on the cache's device.
int kvlab_attend(kvlab_cache* cache, int64_t sequence, int layer, const kvlab_heads* queries,
                 float scale, const float* sinks, const kvlab_heads* out, void* stream);

// Frees the layer's memory that neither the sequence's last token nor any later token needs in
// order to attend, such as tokens that have left a sliding window. kvlab_attend() then accepts only
// the last token's query. The next kvlab_append() to the layer frees this memory too, so call this
// only to free it sooner, after a long piece of text.
int kvlab_trim(kvlab_cache* cache, int64_t sequence, int layer);

// Frees all of a sequence's tokens. The number `sequence` can then be reused for a new text.
int kvlab_forget(kvlab_cache* cache, int64_t sequence);

void kvlab_bytes(const kvlab_cache* cache, kvlab_sizes* sizes);

// Returns the reason for this thread's latest failure, as one line of UTF-8.
const char* kvlab_error(void);

#ifdef __cplusplus
}
#endif
// NOLINTEND

#endif  // KVLAB_H_
