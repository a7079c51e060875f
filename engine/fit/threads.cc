#include "engine/fit/threads.h"

namespace kvlab {

void RunOnThreads(int64_t count, const std::function<void(int64_t)>& task) {
#pragma omp parallel for schedule(dynamic)
  for (int64_t i = 0; i < count; ++i) task(i);
}

}  // namespace kvlab
