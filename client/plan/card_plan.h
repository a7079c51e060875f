#pragma once

#include <optional>

#include "client/plan/running.h"

namespace kvlab {

struct Plan;

// The flags of `kvctl plan --card-gib`, which asks how long a context fits on a GPU of `gib` GiB.
struct CardQuestion {
  double gib = 0;
  std::optional<int64_t> at;
  int64_t prefill_chunk = kUsualPrefillChunk;
};

// How one arm would run on the card.
struct ArmOnCard {
  LengthLimit longest;  // Its `tokens` is 0 if not even one token fits.
  // The length at which `memory` is counted. It is CardQuestion::at if that is set, and otherwise
  // the larger of `longest.tokens` and 1.
  int64_t tokens = 0;
  RunningMemory memory;
  bool fits = false;  // Whether `tokens` is at most `longest.tokens`.
};

struct CardPlan {
  CardQuestion question;
  // One entry for each of Plan::arms. An entry is empty if a packed cache cannot run that arm.
  std::vector<std::optional<ArmOnCard>> arms;
  std::vector<std::string> notes;
};

// Finds each arm's longest context on the GPU. Throws if `plan.model` is not set.
CardPlan PlanOnCard(const Plan& plan, const CardQuestion& question);

}  // namespace kvlab
