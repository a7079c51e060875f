#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/job/job.h"
#include "engine/checkpoint/weights.h"
#include "engine/tokenizer/tokenizer.h"

namespace kvlab {

// The identities, sizes and times of some files, which show a change without reading them.
struct Stamp {
  std::string text;     // Differs once a file has been written, replaced or removed.
  bool settled = true;  // False if a write was so recent that the next one might not show.
};

// A model's files on this machine. Each format of them is one subclass. Every call reads the files
// afresh and only as far as it needs to, so the configuration can be read before the weights exist.
class Checkpoint {
 public:
  explicit Checkpoint(std::filesystem::path path) : path_(std::move(path)) {}
  virtual ~Checkpoint() = default;

  const std::filesystem::path& path() const { return path_; }

  // These refuse, by name, a file that is missing, malformed or not supported.
  virtual ModelConfig ReadConfig(const RopeScaling& rope) const = 0;
  virtual Tokenizer ReadTokenizer() const = 0;
  virtual std::unique_ptr<WeightSource> OpenWeights(Weights format,
                                                    const RopeScaling& rope) const = 0;
  virtual bool HasWeights() const = 0;

  // Returns WeightSource::Warnings(), followed by any about the other files.
  virtual std::vector<std::string> Warnings(const WeightSource& weights,
                                            const Tokenizer& tokenizer) const = 0;

  // A hash of the names and contents of Files(). It is cheap to repeat, because a large file is
  // read again only if its stamp has changed.
  std::string Fingerprint(const std::function<void()>& before_each_file = {}) const;

  // The stamp of Files(). It also changes once a read of any mapped file has failed.
  Stamp TakeStamp() const;

 private:
  // The files that can change a result, always in the same order.
  virtual std::vector<std::filesystem::path> Files() const = 0;

  std::filesystem::path path_;
};

// Refuses a checkpoint with an unmerged adapter, such as a LoRA.
std::shared_ptr<const Checkpoint> OpenCheckpoint(const std::filesystem::path& path);

// The token that starts each span, if any. It is the tokenizer's own, but a model that needs one
// gets it even if the tokenizer leaves it to a chat template. Refuses such a model if it has none.
std::optional<int32_t> BosOf(const ModelConfig& config, const Tokenizer& tokenizer);

struct FoundModel {
  std::shared_ptr<const Checkpoint> checkpoint;
  PinnedModel pinned;
  Stamp stamp;  // Taken before the fingerprint in `pinned`.
};

}  // namespace kvlab
