#pragma once

#include <string_view>

#include "common/experiment/check_scope.h"
#include "common/quantizer/quantizer.h"

namespace kvlab {

// Whether the codec can use tables of fitted data, which the setting `tables` can supply in place
// of fitting. This is always true of a script.
bool TakesTables(const Codec& codec);

void CheckQuantizer(const CheckScope& scope, const Quantizer& quantizer, Side side,
                    bool has_calibration);
void CheckQuantizerFitsHead(const CheckScope& scope, const Quantizer& quantizer, int head_dim);

// A ledger or a probe sorts keys into `count` groups. These check it, and call it `key` in errors.
void CheckKeyGroups(const CheckScope& scope, std::string_view key, KeyGrouping grouping, int count);
void CheckKeyGroupsFitHead(const CheckScope& scope, std::string_view key, KeyGrouping grouping,
                           int count, int head_dim);

}  // namespace kvlab
