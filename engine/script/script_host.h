#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "common/experiment/experiment.h"

namespace kvlab {

// Writes an array, in C order, to memory that the script shares.
using FillArray = std::function<void(std::span<float>)>;

// One call of a script, on the keys or the values of one layer.
struct ScriptCall {
  const Script& script;
  const Codec& codec;
  int layer = 0;
  Side side = Side::kValues;
  int64_t kv_heads = 0;
  int64_t tokens = 0;
  int64_t head_dim = 0;
  int64_t heads = 0;  // The number of query heads.
  int64_t hidden = 0;
  FillArray x;  // [kv_heads, tokens, head_dim]
  // Every FillArray but `x` is called only if the script reads that array.
  FillArray keys;  // Shaped as `x`.
  FillArray w_o;   // [hidden, heads * head_dim]
  // Calls share a loaded module if they have the same script, options and scope.
  int scope = 0;
  int64_t window = 0;  // The layer's sliding window, or 0 if it has none.
  FillArray queries;   // [heads, tokens, head_dim]
  FillArray values;    // Shaped as `x`. Only a scorer gets it.
};

// An array that `fit` returned, under its key.
struct ScriptTable {
  std::string name;
  std::string npy;
};

struct Quantized {
  std::shared_ptr<const float> decoded;  // Shaped as `x`, and finite. No later call changes it.
  double bits = 0;
  bool looks_ahead = false;
};

// The Python process of one job. A script's error fails with kBadInput and has the traceback as its
// detail; the next call then gets a new process. It fails with kNotHere if Python does not start or
// has no numpy, and with kScriptNotHere if a script lacks a module or memory.
class ScriptHost {
 public:
  // Starts `python` and does not wait for it. `keep_alive` is called several times a second while
  // a script runs, and may throw.
  ScriptHost(std::string python, std::function<void()> keep_alive);
  ~ScriptHost();

  // Returns the tables that the script's `fit` makes, or none if it has no `fit`.
  std::vector<ScriptTable> Fit(const ScriptCall& call);

  // If `check_block` is above 0, this also tests whether the script looks ahead, on a prefix made
  // of whole blocks of that many tokens. Either all of a module's calls must be tested, or none.
  Quantized Quantize(const ScriptCall& call, const std::vector<ScriptTable>& tables,
                     int64_t check_block);

  // Returns the script's `score` of the keys `x`, which is [kv_heads, tokens] and has no NaN.
  std::vector<double> Score(const ScriptCall& call);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace kvlab
