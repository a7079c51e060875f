#include "common/reader/eviction_reader.h"

#include "common/base/spelling.h"
#include "common/experiment/eviction.h"

namespace kvlab {

Eviction ReadEviction(const Fields& owner, QuantizerReader& quantizers) {
  Fields fields = owner.Table("evict", {"method", "ratio", "tokens", "every", "adaptive", "sinks",
                                        "window", "pool", "beta", "script", "options", "timeout"});
  fields.SweepWith(quantizers.sweep());
  Eviction eviction{.method = std::string(kScriptMethod)};
  if (fields.Has("script")) {
    fields.Forbid({"method"}, "beside a script");
    eviction.scorer = quantizers.ToScriptCodec(fields);
  } else {
    eviction.method = EvictionMethods()[fields.Choice("method", NamesOf(EvictionMethods()))].name;
    fields.Forbid({"options", "timeout"}, "without a script");
  }
  if (fields.Has("tokens")) {
    fields.Forbid({"ratio"}, "beside tokens");
  } else {
    eviction.ratio = fields.Number("ratio");
  }
  for (const auto& [key, count] :
       {std::pair("tokens", &eviction.tokens), {"every", &eviction.every}}) {
    fields.Read(key, *count);
    if (fields.Has(key) && *count == 0) fields.Expected(fields.Get(key), "a count from 1");
  }
  fields.Read("adaptive", eviction.adaptive);
  ForEachMethodSetting(eviction, [&](const char* key, auto& value, bool applies) {
    if (!applies) fields.Forbid({key}, "under " + eviction.method);
    fields.Read(key, value);
  });
  return eviction;
}

}  // namespace kvlab
