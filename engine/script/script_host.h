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

// One call of a script, on one side of one layer.
struct ScriptCall {
  const Script& script;
  const Codec& codec;
  int layer = 0;
  Side side = Side::kValues;
  int64_t kv_heads = 0;
  int64_t tokens = 0;
  int64_t head_dim = 0;
  int64_t heads = 0;  // Of queries.
  int64_t hidden = 0;
  FillArray x;  // [kv_heads, tokens, head_dim]
  // These two are called only if the script asks for them.
  FillArray keys;  // As `x`.
  FillArray w_o;   // [hidden, heads * head_dim]
  // Calls share a loaded module if they have the same script, options and scope.
  int scope = 0;
  int64_t window = 0;  // AttentionSpec::window
  // These too are called only if the script asks.
  FillArray queries;  // [heads, tokens, head_dim]
  FillArray values;   // As `x`, for a scorer.
};

// An array that `fit` returned, under its key.
struct ScriptTable {
  std::string name;
  std::string npy;
};

struct Quantized {
  std::shared_ptr<const float> decoded;  // As `x`, all finite. Later calls leave it as it is.
  double bits = 0;
  bool looks_ahead = false;
};

// The Python process of one job. A fault of a script is an Error of kind kBadInput whose detail is
// the traceback; the next call then gets a new process. A Python that does not start, or has no
// numpy, is kNotHere. A script that cannot import a module, or runs out of memory, is
// kScriptNotHere.
class ScriptHost {
 public:
  // Starts `python` and does not wait for it. `keep_alive` is called several times a second while
  // a script runs, and may throw.
  ScriptHost(std::string python, std::function<void()> keep_alive);
  ~ScriptHost();

  // Empty if the script defines no `fit`.
  std::vector<ScriptTable> Fit(const ScriptCall& call);

  // With a `check_block` above 0, it also tests on a prefix of whole blocks of that many tokens
  // whether the script looks ahead. A module's calls must all be tested, or none.
  Quantized Quantize(const ScriptCall& call, const std::vector<ScriptTable>& tables,
                     int64_t check_block);

  // What the script's `score` makes of the keys `x`: [kv_heads, tokens], with no NaN.
  std::vector<double> Score(const ScriptCall& call);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace kvlab
