#include "engine/backend/backend.h"

namespace kvlab {

void Backend::DeltaNet(const DeltaNetCall& call) {
  const DeltaRuleCall& rule = call.rule;
  CausalConv(call.input, call.conv, call.mixed);
  RmsNorm(rule.queries, call.query_scale, call.length_epsilon, rule.queries);
  RmsNorm(rule.keys, call.key_scale, call.length_epsilon, rule.keys);
  DeltaRule(rule);
  RmsNorm(rule.out, call.output_norm, call.output_epsilon, rule.out);
  Gate(call.gate, Activation::kSilu, rule.out);
}

}  // namespace kvlab
