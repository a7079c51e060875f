#include "client/data/dump_files.h"

#include <set>

#include "common/base/spelling.h"
#include "common/experiment/layers.h"
#include "common/experiment/rope_text.h"
#include "common/reader/keywords.h"
#include "common/results/table_json.h"

namespace kvlab {
namespace {

namespace fs = std::filesystem;

constexpr const char* kTokens = "tokens.npy";
constexpr const char* kDescription = "dump.json";

// Returns the number N in a path "layerN/NAME.npy", or nothing for any other path.
std::optional<int> LayerOf(const fs::path& file) {
  return file.extension() == ".npy" ? LayerNamed(file.parent_path().string()) : std::nullopt;
}

std::string Description(const Experiment& experiment, const DumpListing& listing) {
  std::set<int> layers;
  for (const DumpFile& file : listing.files) {
    if (const std::optional<int> layer = LayerOf(file.path)) layers.insert(*layer);
  }
  const ModelSpec& model = listing.model.spec;
  const Json json{
      {"model",
       {{"source", model.source},
        {"revision", model.revision},
        {"weights", Keyword(model.weights)},
        {"rope", RopeText(model.rope)},
        {"fingerprint", listing.model.fingerprint}}},
      {"text", {{"source", experiment.text.source}, {"sha256", experiment.text.sha256}}},
      {"span", experiment.spans.ends.at(0)},
      {"context", experiment.spans.contexts.at(0)},
      {"recall", experiment.spans.recall.empty() ? Json() : Json(experiment.spans.recall[0])},
      {"scored", experiment.spans.scored},
      {"arm", experiment.arms.empty() ? Json() : Json(experiment.arms[0].name)},
      {"layers", layers},
      {"device", listing.device}};
  return Dump(json);
}

}  // namespace

DumpFiles::DumpFiles(const fs::path& folder) : folder_(folder) {
  folder_.RequireAbsent(kDescription);
  folder_.RequireAbsent(kTokens);
  // An existing "layerN" folder is an error, since it would be mistaken for a part of this dump.
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (LayerNamed(entry.path().filename().string()))
      folder_.RequireAbsent(entry.path().filename().string());
  }
}

int64_t DumpFiles::Begin(const DumpListing& listing) {
  folder_.Clear();
  listing_ = listing;
  total_ = 0;
  for (const DumpFile& file : listing.files) {
    if ((file.path != kTokens && !LayerOf(file.path)) ||
        __builtin_add_overflow(total_, file.bytes, &total_)) {
      Fail(ErrorKind::kInternal,
           "the worker announced {}, of {} bytes, which is not a valid dump file",
           Quoted(file.path), file.bytes);
    }
    folder_.Add(file.path, file.bytes);
  }
  return total_;
}

void DumpFiles::Commit(const Experiment& experiment) {
  if (!listing_) Fail(ErrorKind::kInternal, "the dump finished, but no file was received");
  folder_.AddWhole(kDescription, Description(experiment, *listing_));
  folder_.Commit();
}

}  // namespace kvlab
