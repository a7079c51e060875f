#pragma once

#include "client/output/results.h"
#include "client/plan/plan.h"

namespace kvlab {

// Returns what `kvctl plan` prints.
RenderedResults RenderPlan(const Plan& plan, Format format);

}  // namespace kvlab
