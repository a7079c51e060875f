// Translates a GGUF file's vocabulary into a tokenizer.json that gives the same tokens as
// llama.cpp.

#include <fmt/format.h>

#include <algorithm>

#include "engine/checkpoint/gguf/gguf_model.h"
#include "engine/tokenizer/splitter.h"

namespace kvlab {
namespace {

constexpr const char* kTokensKey = "tokenizer.ggml.tokens";

// A byte-level BPE tokenizer first splits a text into words. A GGUF file gives only a name for the
// rule that does so, and this struct says what such a name means.
struct WordRule {
  std::string_view names;     // The rule's names in tokenizer.ggml.pre, with spaces around each.
  std::string_view patterns;  // The name that KnownSplitPatterns() has for the rule's patterns.
  bool single_digits = false;
  // If this is set, a word that is itself in the vocabulary becomes that token without any merges,
  // and a BOS token is added unless the file says otherwise.
  bool like_llama3 = false;
};

constexpr WordRule kWordRules[] = {
    {" gpt-2 phi-2 mpt olmo ", "gpt2"},
    {" smollm starcoder refact command-r ", "gpt2", /*single_digits=*/true},
    {" llama-bpe llama3 llama-v3 falcon3 pixtral ", "llama3", false, /*like_llama3=*/true},
    {" dbrx smaug-bpe glm4 chatglm-bpe ", "llama3"},
    {" qwen2 deepseek-r1-qwen megrez ", "qwen2"},
    {" qwen35 ", "qwen35"},
    {" deepseek-v3 ", "deepseek"},
    {" gpt-4o llama4 ", "o200k"},
    {" tekken ", "tekken", false, /*like_llama3=*/true},
};

// llama.cpp treats these as special tokens even if the file does not mark them as such.
constexpr std::string_view kEndTokens[] = {
    "<|endoftext|>",    "<|end_of_text|>", "<|eot_id|>", "<|eom_id|>",    "<|im_end|>",
    "<|end|>",          "<|return|>",      "<|call|>",   "<end_of_turn>", "<turn|>",
    "<|tool_response>", "<eos>",           "</s>"};

const WordRule& FindWordRule(const JsonField& pre) {
  const std::string name = fmt::format(" {} ", pre.Text(""));
  std::string known;
  for (const WordRule& rule : kWordRules) {
    if (rule.names.find(name) != std::string_view::npos) return rule;
    known += rule.names.substr(0, rule.names.size() - 1);
  }
  pre.Reject("the supported pre-tokenizers are" + known);
}

std::string PreTokenizerJson(const WordRule& rule) {
  std::string steps = rule.single_digits ? R"({"type": "Digits", "individual_digits": true},)" : "";
  for (const std::string_view pattern : KnownSplitPatterns(rule.patterns)) {
    steps +=
        fmt::format(R"({{"type": "Split", "behavior": "Isolated", "pattern": {{"Regex": {}}}}},)",
                    JsonString(pattern));
  }
  return fmt::format(R"("pre_tokenizer": {{"type": "Sequence", "pretokenizers": [{}
          {{"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}}]}})",
                     steps);
}

std::string SpaceMarkingJson(bool prefix) {
  return fmt::format(R"("normalizer": {{"type": "Sequence", "normalizers": [{}
          {{"type": "Replace", "pattern": {{"String": " "}}, "content": "\u2581"}}]}})",
                     prefix ? R"({"type": "Prepend", "prepend": "\u2581"},)" : "");
}

std::string MergesJson(const GgufFile& file) {
  const std::vector<std::string_view> merges = file.Texts("tokenizer.ggml.merges");
  if (merges.empty()) Refuse("{} has no tokenizer.ggml.merges", file.name());
  std::vector<std::string> pairs;
  pairs.reserve(merges.size());
  for (const std::string_view merge : merges) {
    const size_t space = merge.find(' ', 1);
    if (space == merge.npos)
      Refuse("{}: the merge {} is not two tokens", file.name(), Quoted(JsonString(merge)));
    pairs.push_back(fmt::format("[{},{}]", JsonString(merge.substr(0, space)),
                                JsonString(merge.substr(space + 1))));
  }
  return fmt::format(R"("merges": [{}])", fmt::join(pairs, ","));
}

// Returns the list `key`, which has a number for each token. If the file lacks that list, every
// token gets `fallback`.
std::vector<double> ForEachToken(const GgufFile& file, const char* key, size_t tokens,
                                 double fallback) {
  std::vector<double> numbers = file.Numbers(key);
  if (numbers.empty()) numbers.assign(tokens, fallback);
  if (numbers.size() != tokens)
    Refuse("{}: {} has {} items for {} tokens", file.name(), key, numbers.size(), tokens);
  return numbers;
}

std::string AddedTokensJson(const GgufFile& file, const std::vector<std::string_view>& tokens) {
  enum TokenType { kNormal = 1, kUnknown, kControl, kUserDefined };
  const std::vector<double> types =
      ForEachToken(file, "tokenizer.ggml.token_type", tokens.size(), kNormal);
  // Most of Phi-3's special tokens absorb the white space after them, but the file does not say so.
  // Like llama.cpp, this recognizes Phi-3 by the model's name.
  const std::string name = LowerAscii(file.metadata()["general.name"].Text(""));
  const bool phi3 = name.find("phi-3") != name.npos || name.find("phi3") != name.npos;
  std::vector<std::string> added;
  for (size_t id = 0; id < tokens.size(); ++id) {
    const std::string_view token = tokens[id];
    const bool special = types[id] >= double{kUnknown} && types[id] <= double{kUserDefined};
    if (!special && std::ranges::count(kEndTokens, token) == 0) continue;
    added.push_back(
        fmt::format(R"({{"content": {}, "normalized": false, "rstrip": {}}})", JsonString(token),
                    phi3 && token != "<unk>" && token != "<s>" && token != "<|endoftext|>"));
  }
  return fmt::format(R"("added_tokens": [{}])", fmt::join(added, ","));
}

std::string VocabularyJson(const GgufFile& file, const std::vector<std::string_view>& tokens) {
  std::vector<std::string> entries;
  for (size_t id = 0; id < tokens.size(); ++id) {
    if (!tokens[id].empty()) entries.push_back(fmt::format("{}:{}", JsonString(tokens[id]), id));
  }
  if (entries.empty()) Refuse("{} has no {}", file.name(), kTokensKey);
  return fmt::format(R"("vocab": {{{}}})", fmt::join(entries, ","));
}

}  // namespace

Tokenizer GgufTokenizer(const GgufFile& file) {
  const JsonField metadata = file.metadata();
  const JsonField kind = metadata["tokenizer.ggml.model"];
  const std::vector<std::string_view> tokens = file.Texts(kTokensKey);
  const JsonField add_bos = metadata["tokenizer.ggml.add_bos_token"];
  std::string stages;
  std::string model = R"("byte_fallback": true, )";
  bool adds_bos = true;
  std::optional<int64_t> usual_bos;
  if (kind.Text() == "gpt2") {
    const WordRule& rule = FindWordRule(metadata["tokenizer.ggml.pre"]);
    stages = PreTokenizerJson(rule);
    model = fmt::format(R"("ignore_merges": {}, {})", rule.like_llama3, MergesJson(file));
    adds_bos = add_bos.Flag(rule.like_llama3);
  } else if (kind.Text() == "llama") {
    stages = SpaceMarkingJson(metadata["tokenizer.ggml.add_space_prefix"].Flag(true));
    model +=
        fmt::format(R"("scores": [{}])",
                    fmt::join(ForEachToken(file, "tokenizer.ggml.scores", tokens.size(), 0), ","));
    adds_bos = add_bos.Flag(true);
    usual_bos = 1;
  } else if (kind.Text() == "gemma4") {
    stages = SpaceMarkingJson(false);
    model += MergesJson(file);
  } else {
    kind.Reject("the supported tokenizers are gpt2, llama and gemma4");
  }
  const std::string json =
      fmt::format(R"({{{}, {}, "model": {{{}, {}}}}})", stages, AddedTokensJson(file, tokens),
                  model, VocabularyJson(file, tokens));
  Tokenizer tokenizer = ReadTranslated(file, [&] { return Tokenizer(json); });
  if (adds_bos) {
    const JsonField bos = metadata["tokenizer.ggml.bos_token_id"];
    tokenizer.set_bos(static_cast<int32_t>(bos.Integer(0, std::ssize(tokens) - 1, usual_bos)));
  }
  return tokenizer;
}

std::optional<ChatTemplate> GgufChatTemplate(const GgufFile& file) {
  const JsonField metadata = file.metadata();
  if (!metadata["tokenizer.chat_template"].given()) return std::nullopt;
  ChatTemplate chat{metadata["tokenizer.chat_template"].Text(),
                    metadata["tokenizer.chat_template.tool_use"].Text("")};
  const std::vector<std::string_view> tokens = file.Texts(kTokensKey);
  for (const auto& [variable, key] : {std::pair{"bos_token", "bos"},
                                      {"eos_token", "eos"},
                                      {"unk_token", "unknown"},
                                      {"pad_token", "padding"}}) {
    const JsonField id = metadata[fmt::format("tokenizer.ggml.{}_token_id", key)];
    if (id.given()) chat.special_tokens[variable] = tokens[id.Integer(0, std::ssize(tokens) - 1)];
  }
  return chat;
}

}  // namespace kvlab
