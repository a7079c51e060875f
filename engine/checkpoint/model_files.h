#pragma once

#include "common/fetch/progress.h"
#include "common/job/executor.h"
#include "engine/checkpoint/checkpoint.h"

namespace kvlab {

// What a caller will read from a checkpoint. `kvctl plan` needs no weights.
enum class ModelPart { kConfig, kTokenizer, kAll };

struct LocatedModel {
  std::shared_ptr<const Checkpoint> checkpoint;
  std::string commit;  // Empty unless the model came from the Hub.
};

// Opens the path that `spec` names, or downloads that part of a Hub model into the Hugging Face
// cache. An unsupported model is refused before its weights are downloaded. Fails with kNotHere if
// the path is absent or the Hub withholds the model from this machine.
LocatedModel LocateModel(const ModelSpec& spec, const DownloadProgress& progress,
                         ModelPart part = ModelPart::kAll);

// Locates a model for a worker and takes its fingerprint. A file that cannot be downloaded or read
// is kNotHere, since another worker may have it.
FoundModel FindModelOrFetch(const ModelSpec& spec, const ProgressSink& sink);

}  // namespace kvlab
