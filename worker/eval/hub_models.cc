#include "worker/eval/hub_models.h"

#include "common/error.h"
#include "common/not_here.h"
#include "worker/checkpoint/model_files.h"
#include "worker/checkpoint/model_folder.h"

namespace kvlab {
namespace {

ModelFiles Locate(const ModelSpec& spec, const ProgressSink& sink) {
  try {
    return LocateModel(spec, [&](std::string_view file, int64_t done, int64_t total) {
      sink({.stage = fmt::format("download {}", file),
            .fraction = total > 0 ? static_cast<double>(done) / static_cast<double>(total) : 0});
    });
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kUnavailable) throw;
    Fail(ErrorKind::kNotHere, "{}{}", kCannotFetchHere, error.what());
  }
}

// A file that it cannot read may be whole on another rig.
std::string FingerprintHere(const std::filesystem::path& folder, const ProgressSink& sink) {
  try {
    return Fingerprint(folder, [&] { sink({.stage = "check the model"}); });
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kBadInput) throw;
    throw Error(ErrorKind::kNotHere, error.what());
  }
}

}  // namespace

FoundModel FindModelOrFetch(const ModelSpec& spec, const ProgressSink& sink) {
  const ModelFiles files = Locate(spec, sink);
  FoundModel found{files.folder, {spec}, StampOf(files.folder)};
  found.pinned.fingerprint = FingerprintHere(files.folder, sink);
  found.pinned.spec.revision = files.commit;
  return found;
}

}  // namespace kvlab
