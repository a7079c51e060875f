#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "common/fetch/progress.h"
#include "common/job/executor.h"
#include "engine/checkpoint/model_folder.h"

namespace kvlab {

struct ModelFiles {
  std::filesystem::path folder;  // Holds config.json, tokenizer.json and the weights.
  std::string commit;            // Empty unless it came from the Hub.
};

// The folder that `spec` names, or its snapshot in the standard Hugging Face cache, completed if
// need be. A model whose configuration or tokenizer is unsupported, or that has an adapter, is
// refused before its weights are fetched. A folder that is absent, or a model that the Hub
// withholds from this machine, is kNotHere.
ModelFiles LocateModel(const ModelSpec& spec, const DownloadProgress& progress);

// A hash of the contents of every file that decides a result. Cheap to repeat: a file is read
// again only if its identity, size or times have changed.
std::string Fingerprint(const std::filesystem::path& folder,
                        const std::function<void()>& before_file = {});

// LocateModel() and Fingerprint() for a worker, to which a file that it cannot fetch or read is
// kNotHere.
FoundModel FindModelOrFetch(const ModelSpec& spec, const ProgressSink& sink);

}  // namespace kvlab
