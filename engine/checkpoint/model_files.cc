#include "engine/checkpoint/model_files.h"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <span>

#include "common/base/error.h"
#include "common/fetch/hub.h"
#include "common/job/not_here.h"
#include "engine/checkpoint/chat_files.h"
#include "engine/checkpoint/gguf/gguf_checkpoint.h"
#include "engine/checkpoint/hf_folder.h"

namespace kvlab {
namespace {

void RequireReadable(const std::string& file) {
  if (access(file.c_str(), R_OK) != 0)
    Fail(ErrorKind::kNotHere, "cannot read {}: {}", file, std::strerror(errno));
}

LocatedModel LocateGguf(const ModelSpec& spec) {
  for (const std::string& file : GgufParts(spec.source)) RequireReadable(file);
  return {OpenGguf(spec.source)};
}

// A GGUF file holds the configuration and the tokenizer too, so the whole file is downloaded even
// if the caller needs only one of those.
LocatedModel FetchGguf(const ModelSpec& spec, size_t colon, const DownloadProgress& progress) {
  const std::string id = spec.source.substr(0, colon);
  HubSnapshot snapshot(HubSettings::FromEnvironment(), id, spec.revision, progress,
                       /*needs_config=*/false);
  const std::vector<std::string> parts =
      ChooseGguf(snapshot.ListFiles(), spec.source.substr(colon + 1), id);
  for (const std::string& file : parts) snapshot.Fetch(file);
  return {OpenGguf(snapshot.folder() / parts.front()), snapshot.commit()};
}

LocatedModel LocateFolder(const ModelSpec& spec, ModelPart part) {
  const std::filesystem::path folder = spec.source;
  std::error_code unreadable;
  if (std::filesystem::is_regular_file(folder, unreadable)) return LocateGguf(spec);
  if (!std::filesystem::is_directory(folder, unreadable)) {
    Fail(ErrorKind::kNotHere, "the model {} is not a {} on {} machine", spec.source,
         folder.extension() == ".gguf" ? "file" : "folder",
         part == ModelPart::kAll ? "the worker's" : "this");
  }
  LocatedModel model{OpenCheckpoint(folder)};
  if (part != ModelPart::kAll) return model;
  RefuseOldTokenizer(folder);
  RequireReadable(folder / kConfigFile);
  model.checkpoint->ReadConfig(spec.rope);
  return model;
}

// Downloads those of `files` that the model has. If its weights are cached, a failure is ignored,
// so that a model that another program downloaded also runs offline.
void FetchOptional(HubSnapshot& snapshot, std::span<const char* const> files) {
  try {
    for (const char* file : files) snapshot.TryFetch(file);
  } catch (const Error& error) {
    const bool has_weights =
        snapshot.IsCached(kSingleWeightsFile) || snapshot.IsCached(kWeightsIndexFile);
    if (!has_weights || error.kind() == ErrorKind::kCancelled) throw;
  }
}

// Downloads the tokenizer and the weights, once config.json is there. The weights come last, so
// that an unsupported model fails early.
void FetchRest(const ModelSpec& spec, const Checkpoint& checkpoint, HubSnapshot& snapshot) {
  checkpoint.ReadConfig(spec.rope);
  if (!snapshot.TryFetch(kTokenizerFile)) {
    Refuse(
        "{} has no {}; download the model to a folder, and make one in Python with "
        "AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER)",
        spec.source, kTokenizerFile);
  }
  const bool has_weights = checkpoint.HasWeights();
  // Do not ask the Hub for the optional files if the weights are cached and the revision is a
  // commit hash. That is the usual case once an experiment's first job has asked for them.
  if (!has_weights || spec.revision != snapshot.commit()) {
    FetchOptional(snapshot,
                  std::array{kAdapterConfigFile, kTokenizerConfigFile, kModelOptConfigFile});
    FetchOptional(snapshot, kChatFiles);
  }
  OpenCheckpoint(snapshot.folder());  // This fails if the download brought an unmerged adapter.
  if (!has_weights) checkpoint.ReadTokenizer();
  // To work offline, do not ask the Hub for model.safetensors if an index of shards is cached.
  const bool sharded =
      snapshot.IsCached(kWeightsIndexFile) && !snapshot.IsCached(kSingleWeightsFile);
  if (!sharded && !snapshot.TryFetch(kSingleWeightsFile) && !snapshot.TryFetch(kWeightsIndexFile)) {
    Refuse("{} has neither {} nor {}; weights must be in the safetensors format", spec.source,
           kSingleWeightsFile, kWeightsIndexFile);
  }
  for (const std::string& file : WeightFileNames(snapshot.folder())) snapshot.Fetch(file);
}

}  // namespace

LocatedModel LocateModel(const ModelSpec& spec, const DownloadProgress& progress, ModelPart part) {
  if (spec.is_folder()) return LocateFolder(spec, part);
  if (const size_t colon = spec.source.find(':'); colon != std::string::npos)
    return FetchGguf(spec, colon, progress);
  HubSnapshot snapshot(HubSettings::FromEnvironment(), spec.source, spec.revision, progress);
  snapshot.Fetch(part == ModelPart::kTokenizer ? kTokenizerFile : kConfigFile);
  // The download cache may have the weights but not the chat template, so the checkpoint calls this
  // to fetch any missing chat files before it reads the template.
  const auto fetch_template = [id = spec.source, commit = snapshot.commit()] {
    HubSnapshot pinned(HubSettings::FromEnvironment(), id, commit, nullptr);
    FetchOptional(pinned, kChatFiles);
  };
  LocatedModel model{OpenHfFolder(snapshot.folder(), fetch_template), snapshot.commit()};
  if (part == ModelPart::kTokenizer) FetchOptional(snapshot, kChatFiles);
  if (part == ModelPart::kAll) FetchRest(spec, *model.checkpoint, snapshot);
  return model;
}

FoundModel FindModelOrFetch(const ModelSpec& spec, const ProgressSink& sink) {
  const auto report = [&](std::string_view file, int64_t done, int64_t total) {
    sink({.stage = fmt::format("download {}", file),
          .fraction = total > 0 ? static_cast<double>(done) / static_cast<double>(total) : 0});
  };
  FoundModel found{.pinned = {spec}};
  try {
    const LocatedModel model = LocateModel(spec, report);
    found.checkpoint = model.checkpoint;
    found.pinned.spec.revision = model.commit;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kUnavailable) throw;
    Fail(ErrorKind::kNotHere, "{}{}", kCannotFetchHere, error.what());
  }
  found.stamp = found.checkpoint->TakeStamp();
  try {
    found.pinned.fingerprint =
        found.checkpoint->Fingerprint([&] { sink({.stage = "check the model"}); });
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kBadInput) throw;
    throw Error(ErrorKind::kNotHere, error.what());
  }
  return found;
}

}  // namespace kvlab
