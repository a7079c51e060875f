#include "worker/eval/hub_models.h"

#include <fmt/core.h>

#include "worker/checkpoint/model_files.h"

namespace kvlab {

FoundModel FindModelOrFetch(const ModelSpec& spec, const ProgressSink& sink) {
  const ModelFiles files =
      LocateModel(spec, [&](std::string_view file, int64_t done, int64_t total) {
        sink({.stage = fmt::format("download {}", file),
              .fraction = total > 0 ? static_cast<double>(done) / static_cast<double>(total) : 0});
      });
  sink({.stage = "check the model"});
  FoundModel found{files.folder, {spec, Fingerprint(files.folder)}};
  found.pinned.spec.revision = files.commit;
  return found;
}

}  // namespace kvlab
