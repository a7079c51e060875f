#include "engine/tokenizer/tokenizer.h"

#include <algorithm>
#include <string>
#include <utility>

#include "common/base/error.h"
#include "common/base/json_fields.h"
#include "engine/tokenizer/added_tokens.h"
#include "engine/tokenizer/bpe.h"
#include "engine/tokenizer/normalizer.h"
#include "engine/tokenizer/splitter.h"
#include "engine/tokenizer/unicode.h"

namespace kvlab {
namespace {

// These limits bound the time that a hostile file can take: each step is a pass over the text, and
// added tokens are tried at every byte. Published tokenizers stay far below both.
constexpr size_t kMaxSteps = 16;
constexpr size_t kLongestAddedToken = 1024;

// Lists the steps of a stage of tokenizer.json, such as its normalizer, in order. A step of type
// Sequence is flattened, and `members` is the key that holds its inner steps.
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

// Only one character is allowed, since a chain of longer replacements could exhaust memory.
std::string ReadCharacter(const JsonField& field) {
  std::string text = field.Text();
  if (text.empty() || FirstCharacter(text) != text) field.Reject("only one character is supported");
  return text;
}

std::vector<Rewrite> ReadNormalizer(const JsonField& normalizer) {
  std::vector<Rewrite> rewrites;
  for (const JsonField& step : Steps(normalizer, "normalizers")) {
    const std::string type = step["type"].Text();
    if (type == "NFC") {
      rewrites.push_back({.nfc = true});
    } else if (type == "Prepend") {
      rewrites.push_back({.prefix = ReadCharacter(step["prepend"])});
    } else if (type == "Replace") {
      const JsonField pattern = step["pattern"];
      if (!pattern["String"].given()) pattern.Reject("Replace is supported only with a String");
      rewrites.push_back(
          {.from = ReadCharacter(pattern["String"]), .to = ReadCharacter(step["content"])});
    } else {
      step["type"].Reject("the supported normalizers are NFC, Prepend and Replace");
    }
  }
  return rewrites;
}

Splitter ReadSplit(const JsonField& step) {
  const JsonField behavior = step["behavior"];
  const bool inverted = step["invert"].Flag(false);
  if (const JsonField delimiter = step["pattern"]["String"]; delimiter.given()) {
    if (behavior.Text() != "MergedWithPrevious" || inverted) {
      behavior.Reject("at a String, only MergedWithPrevious is supported, and not inverted");
    }
    return Splitter::After(ReadCharacter(delimiter));
  }
  // If a pattern's matches cover the whole text, then keeping only the matches (an inverted
  // Removed) gives the same pieces as cutting around them (Isolated).
  if (behavior.Text() != (inverted ? "Removed" : "Isolated")) {
    behavior.Reject("only Isolated is supported, or Removed if it is inverted");
  }
  const JsonField pattern = step["pattern"]["Regex"];
  std::optional<Splitter> splitter = Splitter::ForPattern(pattern.Text(""), inverted);
  if (!splitter) {
    pattern.Reject(
        "the supported Split patterns are those of Qwen, Llama 3, Phi-4, Mistral, gpt-oss and "
        "GPT-2, and those of DeepSeek-V3 if they are not inverted");
  }
  return *std::move(splitter);
}

// The `pre_tokenizer` of tokenizer.json. It takes each stretch of text that lies between added
// tokens, and splits it into words.
struct PreTokenizer {
  explicit PreTokenizer(const JsonField& stage) {
    for (const JsonField& step : Steps(stage, "pretokenizers")) {
      const std::string type = step["type"].Text();
      if (bytes) step["type"].Reject("no step is supported after ByteLevel");
      if (type == "Split") {
        splitters.push_back(ReadSplit(step));
      } else if (type == "Digits") {
        splitters.push_back(Splitter::Digits(step["individual_digits"].Flag()));
      } else if (type == "ByteLevel") {
        if (step["add_prefix_space"].Flag())
          step["add_prefix_space"].Reject("that is not supported");
        if (step["use_regex"].Flag(true)) splitters.push_back(Splitter::Gpt2());
        bytes = true;
      } else if (type == "Metaspace") {
        ReadMetaspace(step);
      } else {
        step["type"].Reject(
            "the supported pre-tokenizers are Split, Digits, ByteLevel and Metaspace");
      }
    }
  }

  void ReadMetaspace(const JsonField& step) {
    if (!marker.empty() || !splitters.empty() || !step["replacement"].given()) {
      step["type"].Reject("it is supported only as the first step, with a replacement");
    }
    marker = ReadCharacter(step["replacement"]);
    const std::string scheme =
        step["prepend_scheme"].Text(step["add_prefix_space"].Flag(true) ? "always" : "never");
    if (scheme != "always" && scheme != "first" && scheme != "never") {
      step["prepend_scheme"].Reject("expected always, first or never");
    }
    marks_first = scheme != "never";
    marks_others = scheme == "always";
    if (step["split"].Flag(true)) splitters.push_back(Splitter::Before(marker));
  }

  std::vector<Rewrite> Marking(std::string_view stretch, bool first) const {
    if (marker.empty()) return {};
    const bool marked = stretch.starts_with(' ') || stretch.starts_with(marker);
    return {{.prefix = !marked && (first ? marks_first : marks_others) ? marker : "",
             .from = " ",
             .to = marker}};
  }

  std::string marker;  // What Metaspace replaces a space with. Empty without Metaspace.
  bool marks_first = false;
  bool marks_others = false;
  std::vector<Splitter> splitters;
  bool bytes = false;  // Whether BPE starts from a word's bytes instead of its characters.
};

// Applies `steps` to `text`, calls `encode` on the result, and converts the offsets of the new
// tokens back to positions in the original text, in which `text` starts at `offset`.
template <typename Encode>
void EncodeRewritten(std::string_view text, int64_t offset, const std::vector<Rewrite>& steps,
                     Tokens& out, const Encode& encode) {
  if (steps.empty()) return encode(text, offset);
  const NormalizedText rewritten = Rewritten(text, steps);
  const size_t first = out.offsets.size();
  encode(rewritten.text, 0);
  for (size_t i = first; i < out.offsets.size(); ++i) {
    out.offsets[i] = offset + rewritten.origins[out.offsets[i]];
  }
}

std::optional<int32_t> ReadBos(const JsonField& post_processor) {
  std::optional<int32_t> bos;
  for (const JsonField& step : Steps(post_processor, "processors")) {
    const std::string type = step["type"].Text();
    if (type == "ByteLevel") continue;  // That post-processor adds no tokens.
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
      : normalizer(ReadNormalizer(file["normalizer"])),
        pre_tokenizer(file["pre_tokenizer"]),
        model(file["model"], pre_tokenizer.bytes),
        bos(ReadBos(file["post_processor"])) {
    ReadAddedTokens(file["added_tokens"]);
    RequireSpaceOfVocabulary();
  }

  // Refuses a tokenizer.json that turns a space into a different character than its vocabulary
  // uses. transformers 5 can save such files, and spaces would be lost or become rare tokens.
  void RequireSpaceOfVocabulary() const {
    std::vector<Rewrite> steps = normalizer;
    std::ranges::copy(pre_tokenizer.Marking(" ", false), std::back_inserter(steps));
    for (Rewrite& step : steps) step.prefix.clear();
    const std::string space = model.Spelling(Rewritten(" ", steps).text);
    // A space is U+0120 in a byte-level vocabulary, and U+2581 in a SentencePiece one.
    for (const char* usual : {"\u0120", "\u2581"}) {
      if (model.CountStartingWith(usual) <= model.CountStartingWith(space)) continue;
      Refuse(
          "tokenizer.json: its normalizer and pre_tokenizer spell a space as {}, but its "
          "vocabulary spells it as {}, so tokens would not decode back to the text's spaces; use "
          "the tokenizer.json that the model was published with",
          Quoted(space), Quoted(usual));
    }
  }

  // Like `tokenizers`, this ignores each entry's `id`, and numbers new tokens after the vocabulary.
  void ReadAddedTokens(const JsonField& tokens) {
    int32_t next_id = model.size();
    for (const JsonField& token : tokens.Items()) {
      const std::string content = token["content"].Text();
      if (content.empty()) continue;
      if (content.size() > kLongestAddedToken) {
        token["content"].Reject(fmt::format("it can have at most {} bytes", kLongestAddedToken));
      }
      const int32_t id = model.Find(content).value_or(next_id);
      if (!added_ids.emplace(content, id).second) token["content"].Reject("it is listed twice");
      next_id = std::max(next_id, id + 1);
      const AddedToken added{id, token["single_word"].Flag(false), token["lstrip"].Flag(false),
                             token["rstrip"].Flag(false)};
      if (token["normalized"].Flag()) {
        normalized_tokens.Add(Rewritten(content, normalizer).text, added);
      } else {
        raw_tokens.Add(content, added);
      }
    }
  }

  void EncodeWords(std::string_view stretch, int64_t start, Tokens& out) const {
    std::vector<std::string_view> words = {stretch};
    for (const Splitter& splitter : pre_tokenizer.splitters) words = splitter.Split(words);
    for (const std::string_view word : words)
      model.Encode(word, start + (word.data() - stretch.data()), out);
  }

  void EncodeRaw(std::string_view text, int64_t offset, Tokens& out) const {
    const auto encode_stretch = [&](std::string_view stretch, int64_t start) {
      EncodeRewritten(stretch, start, pre_tokenizer.Marking(stretch, offset == 0 && start == 0),
                      out,
                      [&](std::string_view marked, int64_t at) { EncodeWords(marked, at, out); });
    };
    EncodeRewritten(text, offset, normalizer, out, [&](std::string_view normalized, int64_t start) {
      normalized_tokens.Split(normalized, start, out, encode_stretch);
    });
  }

  std::vector<Rewrite> normalizer;
  PreTokenizer pre_tokenizer;
  BytePairModel model;
  std::optional<int32_t> bos;
  AddedTokenIds added_ids;
  AddedTokens raw_tokens;         // These are matched before the text is normalized.
  AddedTokens normalized_tokens;  // These are matched in the normalized text.
};

Tokenizer::Tokenizer(std::string_view json)
    : pipeline_(std::make_shared<const Pipeline>(JsonFile(json, "tokenizer.json").root())),
      bos_(pipeline_->bos) {}

Tokens Tokenizer::Encode(std::string_view text) const {
  Tokens tokens = EncodeUnchecked(text);
  for (const std::string& character : tokens.lost) {
    const int32_t code = FirstCodePoint(character);
    const std::string name = fmt::format("U+{:04X}", code);
    if (utf8proc_category(code) != UTF8PROC_CATEGORY_CC || code == '\t' || code == '\n' ||
        code == '\r') {
      Refuse(
          "tokenizer.json has no token for {} ({}), so the tokens would not decode back to the "
          "text; check that it is the model's own, or remove that character from the text",
          Quoted(character), name);
    }
    dropped_.insert(name);
  }
  return tokens;
}

Tokens Tokenizer::EncodeUnchecked(std::string_view text) const {
  for (size_t at = 0; at < text.size(); at += FirstCharacter(text.substr(at)).size()) {
    if (FirstCodePoint(text.substr(at)) < 0) Refuse("the text is not UTF-8 at byte {}", at);
  }
  Tokens tokens;
  pipeline_->raw_tokens.Split(text, 0, tokens, [&](std::string_view stretch, int64_t offset) {
    pipeline_->EncodeRaw(stretch, offset, tokens);
  });
  return tokens;
}

std::optional<std::string> Tokenizer::WarningOfDropped() const {
  if (dropped_.empty()) return std::nullopt;
  return fmt::format(
      "tokenizer.json has no token for the control characters {}, so the model does not see them, "
      "as in transformers",
      FewNames({dropped_.begin(), dropped_.end()}));
}

const AddedTokenIds& Tokenizer::added_tokens() const { return pipeline_->added_ids; }

}  // namespace kvlab
