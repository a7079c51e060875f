#pragma once

#include <cstdint>
#include <string_view>

#include "common/experiment/check_scope.h"
#include "common/quantizer/quantizer.h"

// The part of common/experiment/checks.h that concerns one quantizer.
namespace kvlab {

// The most tokens in a span or a calibration, and so the most that any setting may count.
inline constexpr int64_t kMaxSpanTokens = int64_t{1} << 22;

// The most values that may share a scale. No head is larger.
inline constexpr int kMaxGroup = 65536;

// Whether it has tables, which are fitted unless `tables` gives them. Any script may.
bool TakesTables(const Codec& codec);

void CheckQuantizer(const CheckScope& scope, const Quantizer& quantizer, Side side,
                    bool has_calibration);
void CheckQuantizerFitsHead(const CheckScope& scope, const Quantizer& quantizer, int head_dim);

// `key` holds `count`, the number of key groups of a ledger or a probe.
void CheckKeyGroups(const CheckScope& scope, std::string_view key, KeyGrouping grouping, int count);
void CheckKeyGroupsFitHead(const CheckScope& scope, std::string_view key, KeyGrouping grouping,
                           int count, int head_dim);

}  // namespace kvlab
