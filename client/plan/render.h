#pragma once

#include "client/output/results.h"
#include "client/plan/plan.h"

namespace kvlab {

RenderedResults RenderPlan(const Plan& plan, Format format);

}  // namespace kvlab
