#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/job/job.h"
#include "engine/checkpoint/weights.h"
#include "engine/tokenizer/tokenizer.h"

namespace kvlab {

// A record of some files' inodes, sizes and times, used to detect a change without reading them.
struct Stamp {
  std::string text;     // Differs once a file has been written, replaced or removed.
  bool settled = true;  // False if a file is so new that another write might keep its timestamp.
};

// The Jinja template that turns a chat into the text that a model reads.
struct ChatTemplate {
  std::string source;
  std::string tool_source;  // If it is not empty, it replaces `source` for a chat that has tools.
  // The template's variables that name special tokens, such as {"bos_token", "<s>"}.
  std::map<std::string, std::string> special_tokens;
};

// A model's files on this machine, with one subclass for each file format. Each call reads only the
// files that it needs, so the configuration can be read before the weights are downloaded.
class Checkpoint {
 public:
  explicit Checkpoint(std::filesystem::path path) : path_(std::move(path)) {}
  virtual ~Checkpoint() = default;

  const std::filesystem::path& path() const { return path_; }

  // These fail with an error that names any file that is missing, malformed or not supported.
  virtual ModelConfig ReadConfig(const RopeScaling& rope) const = 0;
  virtual Tokenizer ReadTokenizer() const = 0;
  virtual std::unique_ptr<WeightSource> OpenWeights(Weights format,
                                                    const RopeScaling& rope) const = 0;
  virtual bool HasWeights() const = 0;
  // Returns nothing if the model has no chat template. Fingerprint() need not change when the
  // template does.
  virtual std::optional<ChatTemplate> ReadChatTemplate() const { return std::nullopt; }

  // Returns the warnings of `weights`, followed by warnings about the checkpoint's other files.
  virtual std::vector<std::string> Warnings(const WeightSource& weights,
                                            const Tokenizer& tokenizer) const = 0;

  // A hash of the names and contents of Files(). It is cheap to repeat, because a large file is
  // read again only if its inode, size or times have changed.
  std::string Fingerprint(const std::function<void()>& before_each_file = {}) const;

  // Returns a record that changes when any of Files() does, or a read of a mapped file fails.
  Stamp TakeStamp() const;

 private:
  // Lists the files that hold the model's configuration, tokenizer and weights, always in the same
  // order.
  virtual std::vector<std::filesystem::path> Files() const = 0;

  std::filesystem::path path_;
};

// Refuses a checkpoint with an unmerged adapter, such as a LoRA.
std::shared_ptr<const Checkpoint> OpenCheckpoint(const std::filesystem::path& path);

// Returns the BOS token that starts each span, if any. Some models need BOS although their
// tokenizer does not add it. For those it is looked up in the added tokens, and must be there.
std::optional<int32_t> BosOf(const ModelConfig& config, const Tokenizer& tokenizer);

struct FoundModel {
  std::shared_ptr<const Checkpoint> checkpoint;
  PinnedModel pinned;
  Stamp stamp;  // Taken before the files were hashed, so that any later change is noticed.
};

}  // namespace kvlab
