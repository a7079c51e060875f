#include <algorithm>
#include <array>
#include <map>

#include "engine/tokenizer/normalizer.h"
#include "engine/tokenizer/tokenizer.h"
#include "tests/checkpoint/test_data.h"
#include "tests/fuzz/contract.h"
#include "tests/fuzz/targets.h"

namespace kvlab::fuzz {
namespace {

Tokens CheckedTokens(const Tokenizer& tokenizer, std::string_view text) {
  Tokens tokens = tokenizer.EncodeUnchecked(text);
  Require(tokens.ids.size() == tokens.offsets.size(), "each token has an offset");
  Require(std::ranges::all_of(tokens.ids, [](int32_t id) { return id >= 0; }), "ids index rows");
  Require(std::ranges::is_sorted(tokens.offsets), "offsets never decrease");
  Require(
      tokens.ids.empty() || (tokens.offsets[0] >= 0 && tokens.offsets.back() < std::ssize(text)),
      "offsets are inside the text");
  return tokens;
}

// For a tokenizer that normalizes nothing and has a token for every byte.
void CheckLossless(const Tokens& tokens, std::string_view text) {
  std::map<int32_t, std::string_view> meanings;
  for (int64_t i = std::ssize(tokens.ids) - 1; i >= 0; --i) {
    const std::string_view bytes = text.substr(tokens.offsets[i]);
    Require(!bytes.empty() && meanings.try_emplace(tokens.ids[i], bytes).first->second == bytes,
            "an id stands for the same bytes throughout");
    text.remove_suffix(bytes.size());
  }
  Require(text.empty(), "the tokens cover the text");
}

}  // namespace

bool TokenizerFile(std::string_view input) {
  constexpr std::string_view kText = "It's ab abab<s> 1234\r\n e\u0301\u00e9\uac01<|im_start|>  ";
  std::unique_ptr<Tokenizer> tokenizer;
  if (!Accepts([&] { tokenizer = std::make_unique<Tokenizer>(input); })) return false;
  Require(tokenizer->bos().value_or(0) >= 0, "ids index rows");
  CheckedTokens(*tokenizer, kText);
  // The file's own start holds its added tokens.
  CheckedTokens(*tokenizer, Utf8Only(input.substr(0, 200)));
  return true;
}

bool Encode(std::string_view input) {
  static const Tokenizer llama3(TestData("llama3.json"));
  static const std::array others = {Tokenizer(TestData("qwen35.json")),
                                    Tokenizer(TestData("qwen2.json")),
                                    Tokenizer(TestData("smollm.json"))};
  const std::string text = Utf8Only(input);
  if (text != input) Require(!Accepts([&] { llama3.Encode(input); }), "bad UTF-8 is refused");
  CheckLossless(CheckedTokens(llama3, text), text);
  for (const Tokenizer& tokenizer : others) CheckedTokens(tokenizer, text);

  const NormalizedText normalized = NormalizeNfc(text);
  Require(normalized.origins.size() == normalized.text.size(), "each byte has an origin");
  Require(NormalizeNfc(normalized.text).text == normalized.text, "NFC leaves NFC alone");
  return text == input;
}

}  // namespace kvlab::fuzz
