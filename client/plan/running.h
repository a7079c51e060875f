#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "client/plan/transformers_memory.h"

// Answers whether a model fits on a GPU when it runs in transformers with a packed cache, for one
// sequence. docs/reference/search.md lists what is counted.
namespace kvlab {

inline constexpr double kBytesPerGib = 1 << 30;
inline constexpr int64_t kUsualPrefillChunk = 2048;

// The peak memory on the GPU, in bytes.
struct RunningMemory {
  double total() const;

  double cache = 0;
  double tables = 0;
  double activations = 0;
  // The remaining parts depend neither on the arm nor on the length.
  double weights = 0;
  double recurrent_state = 0;
  double spare_pages = 0;
  double scratch = 0;
  double cuda_context = 0;
};

struct RunningPart {
  double RunningMemory::*bytes;
  const char* column;
  const char* phrase;
};

inline constexpr std::array<RunningPart, 8> kRunningParts{{
    {&RunningMemory::cache, "cache", "the cache"},
    {&RunningMemory::tables, "tables", "fitted tables"},
    {&RunningMemory::activations, "activations", "activations"},
    {&RunningMemory::weights, "weights", "weights"},
    {&RunningMemory::recurrent_state, "recurrent_state", "recurrent state"},
    {&RunningMemory::spare_pages, "spare_pages", "the cache's spare pages"},
    {&RunningMemory::scratch, "scratch", "the cache's scratch"},
    {&RunningMemory::cuda_context, "cuda_context", "the CUDA context"},
}};

// Lists the parts that are not 0, as in "3.05 GiB for weights, 49.5 MiB for recurrent state".
std::string PartsText(const RunningMemory& memory);

// The most tokens that a sequence may have, and what sets that limit: the GPU's memory, the model's
// positions, the length for which the keys were fitted ("longest"), or kvlab's own maximum.
struct LengthLimit {
  int64_t tokens = 0;
  const char* cause = "";  // "memory", "positions", "longest" or "kvlab".
};

class RunningModel {
 public:
  // The model reads a prompt in pieces of `prefill_chunk` tokens.
  RunningModel(ModelConfig config, Weights weights, int64_t prefill_chunk);

  const CacheShapes& caches() const { return caches_; }

  // Returns the most tokens that the model's configuration allows, or kvlab's maximum if it is
  // lower.
  LengthLimit Positions() const;

  // Returns the memory for a sequence of `tokens` tokens. The arm must have been through
  // ResolveLayers() and ResolveArm(), and a packed cache must be able to run it.
  RunningMemory MemoryFor(const Arm& arm, int64_t tokens) const;

  // Returns sentences that tell the user what the estimates from MemoryFor() assume.
  std::vector<std::string> Assumptions() const;

 private:
  double SparePageBytes() const;
  double ScratchBytes() const;

  ModelConfig config_;
  CacheShapes caches_;
  LoadedWeights weights_;
  int64_t prefill_chunk_;
};

// Reads or fetches the model's config.json, and no other file.
RunningModel ReadRunningModel(const ModelSpec& spec, int64_t prefill_chunk);

}  // namespace kvlab
