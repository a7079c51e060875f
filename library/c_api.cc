#include <climits>
#include <memory>

#include "engine/backend/cpu/cpu_backend.h"
#include "engine/backend/cuda/cuda_backend.h"
#include "engine/packed/packed_cache.h"
#include "library/kvlab.h"

struct kvlab_cache {  // NOLINT(readability-identifier-naming)
  std::unique_ptr<kvlab::Backend> backend;
  std::unique_ptr<kvlab::PackedCache> packed;
  kvlab::Type type;
  std::string description;
};

namespace kvlab {
namespace {

thread_local std::string latest_error;

// Runs `work`, and turns any exception into the API's status.
int StatusOf(const auto& work) {
  try {
    work();
    return KVLAB_OK;
  } catch (const Error& error) {
    latest_error = error.what();
    if (error.kind() == ErrorKind::kOutOfMemory) return KVLAB_OUT_OF_MEMORY;
    return error.kind() == ErrorKind::kBadInput ? KVLAB_REFUSED : KVLAB_FAILED;
  } catch (const std::bad_alloc&) {
    latest_error = "out of memory";
    return KVLAB_OUT_OF_MEMORY;
  } catch (const std::exception& error) {
    latest_error = error.what();
    return KVLAB_FAILED;
  }
}

int StatusOnStream(const kvlab_cache& cache, void* stream, const auto& work) {
  const int status = StatusOf([&] {
    cache.backend->StartAfter(stream);
    work();
  });
  // Make `stream` wait even if `work` failed, because work that it had already queued may still be
  // using the caller's arrays.
  const int ordered = StatusOf([&] { cache.backend->FinishBefore(stream); });
  return ordered != KVLAB_OK ? ordered : status;
}

Heads ViewOf(const kvlab_cache& cache, const kvlab_heads* x) {
  if (x == nullptr || (x->data == nullptr && x->tokens != 0)) Refuse("an array is null");
  for (const int64_t size : {x->tokens, x->heads, x->dim}) {
    if (size < 0 || size > INT_MAX)
      Refuse("an array has the shape [{}, {}, {}]", x->tokens, x->heads, x->dim);
  }
  return {x->data,
          cache.type,
          x->tokens,
          static_cast<int>(x->heads),
          static_cast<int>(x->dim),
          x->token_stride,
          x->head_stride};
}

std::unique_ptr<kvlab_cache> Open(const char* path, int device, int type) {
  if (path == nullptr) Refuse("the file's name is null");
  if (type != KVLAB_FP32 && type != KVLAB_BF16)
    Refuse("the type is {}; allowed: KVLAB_FP32 or KVLAB_BF16", type);
  const CacheFile file = ReadCacheFile(path);
  auto cache = std::make_unique<kvlab_cache>();
  cache->type = type == KVLAB_FP32 ? Type::kF32 : Type::kBf16;
  // cuDNN plans anew for each length of the keys, which would take longer than it saves here.
  cache->backend =
      device == KVLAB_CPU
          ? MakeCpuBackend(0)
          : MakeCudaBackend(
                {device, cache->type, kPackedDeviceScratch, {{FastKernel::kCudnn, false}}});
  cache->packed = std::make_unique<PackedCache>(*cache->backend, file, cache->type);
  cache->description = file.description;
  return cache;
}

}  // namespace
}  // namespace kvlab

using kvlab::StatusOf;
using kvlab::StatusOnStream;
using kvlab::ViewOf;

int kvlab_open(const char* file, int device, int type, kvlab_cache** cache) {
  *cache = nullptr;
  return StatusOf([&] { *cache = kvlab::Open(file, device, type).release(); });
}

void kvlab_close(kvlab_cache* cache) { delete cache; }

const char* kvlab_describe(const kvlab_cache* cache) { return cache->description.c_str(); }

int kvlab_append(kvlab_cache* cache, int64_t sequence, int layer, const kvlab_heads* keys,
                 const kvlab_heads* values, void* stream) {
  return StatusOnStream(*cache, stream, [&] {
    cache->packed->Append(sequence, layer, ViewOf(*cache, keys), ViewOf(*cache, values));
  });
}

int kvlab_attend(kvlab_cache* cache, int64_t sequence, int layer, const kvlab_heads* queries,
                 float scale, const float* sinks, const kvlab_heads* out, void* stream) {
  return StatusOnStream(*cache, stream, [&] {
    cache->packed->Attend(sequence, layer, ViewOf(*cache, queries), scale, sinks,
                          ViewOf(*cache, out));
  });
}

int kvlab_trim(kvlab_cache* cache, int64_t sequence, int layer) {
  return StatusOf([&] { cache->packed->Trim(sequence, layer); });
}

int kvlab_forget(kvlab_cache* cache, int64_t sequence) {
  return StatusOf([&] { cache->packed->Forget(sequence); });
}

void kvlab_bytes(const kvlab_cache* cache, kvlab_sizes* sizes) {
  const auto [tokens, pages, tables, scratch] = cache->packed->Bytes();
  *sizes = {tokens, pages, tables, scratch};
}

const char* kvlab_error() { return kvlab::latest_error.c_str(); }
