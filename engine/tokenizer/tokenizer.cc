#include "engine/tokenizer/tokenizer.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>

#include "common/base/error.h"
#include "common/base/json_fields.h"
#include "engine/tokenizer/added_tokens.h"
#include "engine/tokenizer/bpe.h"
#include "engine/tokenizer/nfc.h"
#include "engine/tokenizer/splitter.h"

namespace kvlab {
namespace {

// A step can cost a compiled pattern and a pass over the text, and an added token's length is paid
// at every byte of the text. Published tokenizers stay far below both.
constexpr size_t kMaxSteps = 16;
constexpr size_t kLongestAddedToken = 1024;

// The steps of a stage in order: none, itself, or the `members` of its Sequences.
std::vector<JsonField> Steps(const JsonField& stage, std::string_view members) {
  std::vector<JsonField> steps;
  std::vector<JsonField> pending;
  if (stage.given()) pending.push_back(stage);
  while (!pending.empty()) {
    JsonField step = std::move(pending.back());
    pending.pop_back();
    if (step["type"].Text() == "Sequence") {
      const std::vector<JsonField> inner = step[members].Items();
      pending.insert(pending.end(), inner.rbegin(), inner.rend());
    } else {
      steps.push_back(std::move(step));
    }
  }
  if (steps.size() > kMaxSteps)
    stage.Reject(fmt::format("it can have at most {} steps", kMaxSteps));
  return steps;
}

bool ReadsNfc(const JsonField& normalizer) {
  const std::vector<JsonField> steps = Steps(normalizer, "normalizers");
  for (const JsonField& step : steps) {
    if (step["type"].Text() != "NFC") step["type"].Reject("the only supported normalizer is NFC");
  }
  return !steps.empty();
}

Splitter ReadSplit(const JsonField& step) {
  if (step["behavior"].Text() != "Isolated") step["behavior"].Reject("only Isolated is supported");
  if (step["invert"].Flag(false)) step["invert"].Reject("an inverted Split is not supported");
  const JsonField pattern = step["pattern"]["Regex"];
  std::optional<Splitter> splitter = Splitter::ForPattern(pattern.Text(""));
  if (!splitter) {
    pattern.Reject("the supported Split patterns are those of Qwen3.5, Qwen2.5, Llama 3 and GPT-2");
  }
  return *std::move(splitter);
}

std::vector<Splitter> ReadSplitters(const JsonField& pre_tokenizer) {
  std::vector<Splitter> splitters;
  bool spelt_as_bytes = false;
  for (const JsonField& step : Steps(pre_tokenizer, "pretokenizers")) {
    const std::string type = step["type"].Text();
    if (spelt_as_bytes) step["type"].Reject("no step is supported after ByteLevel");
    if (type == "Split") {
      splitters.push_back(ReadSplit(step));
    } else if (type == "Digits") {
      splitters.push_back(Splitter::Digits(step["individual_digits"].Flag()));
    } else if (type == "ByteLevel") {
      if (step["add_prefix_space"].Flag()) step["add_prefix_space"].Reject("that is not supported");
      if (step["use_regex"].Flag(true)) splitters.push_back(Splitter::Gpt2());
      spelt_as_bytes = true;
    } else {
      step["type"].Reject("the supported pre-tokenizers are Split, Digits and ByteLevel");
    }
  }
  if (!spelt_as_bytes)
    pre_tokenizer.Reject("it needs a ByteLevel step: only byte-level BPE is supported");
  return splitters;
}

std::optional<int32_t> ReadBos(const JsonField& post_processor) {
  std::optional<int32_t> bos;
  for (const JsonField& step : Steps(post_processor, "processors")) {
    const std::string type = step["type"].Text();
    if (type == "ByteLevel") continue;  // It only trims offsets.
    if (type != "TemplateProcessing") {
      step["type"].Reject("the supported post-processors are ByteLevel and TemplateProcessing");
    }
    for (const JsonField& piece : step["single"].Items()) {
      if (!piece["SpecialToken"].given()) break;
      const JsonField ids = step["special_tokens"][piece["SpecialToken"]["id"].Text()]["ids"];
      if (bos || ids.Items().size() != 1) ids.Reject("exactly one token can come before the text");
      bos = static_cast<int32_t>(ids.Items()[0].Integer(0, kMaxTokenId));
    }
  }
  return bos;
}

}  // namespace

struct Tokenizer::Pipeline {
  explicit Pipeline(const JsonField& file)
      : nfc(ReadsNfc(file["normalizer"])),
        splitters(ReadSplitters(file["pre_tokenizer"])),
        model(file["model"]),
        bos(ReadBos(file["post_processor"])) {
    ReadAddedTokens(file["added_tokens"]);
  }

  // The library ignores the ids written here: it numbers new tokens on from the vocabulary.
  void ReadAddedTokens(const JsonField& tokens) {
    std::map<std::string, int32_t> ids;
    int32_t next_id = model.size();
    for (const JsonField& token : tokens.Items()) {
      const std::string content = token["content"].Text();
      if (content.empty()) continue;
      if (content.size() > kLongestAddedToken) {
        token["content"].Reject(fmt::format("it can have at most {} bytes", kLongestAddedToken));
      }
      const int32_t id = model.Find(content).value_or(next_id);
      if (!ids.emplace(content, id).second) token["content"].Reject("it is listed twice");
      next_id = std::max(next_id, id + 1);
      const AddedToken added{id, token["single_word"].Flag(false), token["lstrip"].Flag(false),
                             token["rstrip"].Flag(false)};
      if (token["normalized"].Flag()) {
        normalized_tokens.Add(nfc ? NormalizeNfc(content).text : content, added);
      } else {
        raw_tokens.Add(content, added);
      }
    }
  }

  void EncodeNormalized(std::string_view text, int64_t offset, Tokens& out) const {
    normalized_tokens.Split(text, offset, out, [&](std::string_view stretch, int64_t start) {
      std::vector<std::string_view> words = {stretch};
      for (const Splitter& splitter : splitters) words = splitter.Split(words);
      for (const std::string_view word : words) {
        model.Encode(word, start + (word.data() - stretch.data()), out);
      }
    });
  }

  void EncodeRaw(std::string_view text, int64_t offset, Tokens& out) const {
    if (!nfc) return EncodeNormalized(text, offset, out);
    const NormalizedText normalized = NormalizeNfc(text);
    const size_t first = out.offsets.size();
    EncodeNormalized(normalized.text, 0, out);
    for (size_t i = first; i < out.offsets.size(); ++i) {
      out.offsets[i] = offset + normalized.origins[out.offsets[i]];
    }
  }

  bool nfc;
  std::vector<Splitter> splitters;
  BytePairModel model;
  std::optional<int32_t> bos;
  AddedTokens raw_tokens;         // Found before NFC.
  AddedTokens normalized_tokens;  // Found after it.
};

Tokenizer::Tokenizer(std::string_view json)
    : pipeline_(std::make_unique<const Pipeline>(JsonFile(json, "tokenizer.json").root())) {}

Tokenizer::~Tokenizer() = default;

Tokens Tokenizer::Encode(std::string_view text) const {
  RequireUtf8(text);
  Tokens tokens;
  pipeline_->raw_tokens.Split(text, 0, tokens, [&](std::string_view stretch, int64_t offset) {
    pipeline_->EncodeRaw(stretch, offset, tokens);
  });
  return tokens;
}

std::optional<int32_t> Tokenizer::bos() const { return pipeline_->bos; }

}  // namespace kvlab
