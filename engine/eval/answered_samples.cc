#include "engine/eval/answered_samples.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

namespace kvlab {
namespace {

// One answer of a sample, with the text that leads up to it from the previous answer.
struct Exchange {
  std::string text;
  int64_t answer_at = 0;
  std::optional<int64_t> question_at;
};

std::vector<Exchange> ExchangesOf(const std::vector<TextPart>& record) {
  std::vector<Exchange> exchanges;
  Exchange next;
  for (const TextPart& part : record) {
    if (part.question && !next.question_at) next.question_at = std::ssize(next.text);
    next.answer_at = std::ssize(next.text);
    next.text += part.text;
    if (part.scored) exchanges.push_back(std::exchange(next, {}));
  }
  return exchanges;
}

}  // namespace

Tokens EncodeWithin(const Tokenizer& tokenizer, std::string_view text, std::string_view before) {
  // Tokenize `text` after some leading text, and then discard the lead's tokens. If one token spans
  // the join, try again with a lead that seldom merges with what follows it.
  for (const std::string_view lead : std::array<std::string_view, 3>{before, "\n", "0"}) {
    if (lead.empty()) continue;
    Tokens tokens = tokenizer.Encode(std::string(lead).append(text));
    const auto first = std::ranges::lower_bound(tokens.offsets, std::ssize(lead));
    if (first == tokens.offsets.end() || *first != std::ssize(lead)) continue;
    tokens.ids.erase(tokens.ids.begin(), tokens.ids.begin() + (first - tokens.offsets.begin()));
    tokens.offsets.erase(tokens.offsets.begin(), first);
    for (int64_t& offset : tokens.offsets) offset -= std::ssize(lead);
    return tokens;
  }
  return tokenizer.Encode(text);
}

int64_t FirstTokenFrom(const Tokens& tokens, std::string_view text, int64_t at) {
  const auto next = std::ranges::lower_bound(tokens.offsets, at);
  // If a token starts before `at` and extends past it, return that token only if it is the last
  // one, or if its text from `at` on is not all white space. This skips a special token that has
  // absorbed the white space after it.
  const bool reaches_across =
      next == tokens.offsets.end() ||
      text.substr(at, *next - at).find_first_not_of(" \t\r\n") != std::string_view::npos;
  return std::max<int64_t>(next - tokens.offsets.begin() - (reaches_across ? 1 : 0), 0);
}

SamplePart AppendPart(std::string_view text, const Tokens& tokens, Prepared& prepared) {
  const int64_t begin = std::ssize(prepared.tokens);
  prepared.tokens.insert(prepared.tokens.end(), tokens.ids.begin(), tokens.ids.end());
  for (const int64_t offset : tokens.offsets)
    prepared.offsets.push_back(std::ssize(prepared.text) + offset);
  prepared.text += text;
  return {begin, std::ssize(prepared.tokens)};
}

SamplePart AppendBos(Prepared& prepared) {
  return AppendPart("", {{prepared.bos.value()}, {0}}, prepared);
}

std::optional<double> DepthOf(std::string_view answer, std::string_view prompt) {
  constexpr size_t kFewestBytes = 4;
  answer.remove_prefix(std::min(answer.find_first_not_of(" \n"), answer.size()));
  if (answer.size() < kFewestBytes) return std::nullopt;
  const auto* found =
      static_cast<const char*>(memmem(prompt.data(), prompt.size(), answer.data(), answer.size()));
  if (found == nullptr) return std::nullopt;
  return static_cast<double>(found - prompt.data()) / static_cast<double>(prompt.size());
}

Sample TokenizeSample(int64_t number, const std::vector<TextPart>& record,
                      const Tokenizer& tokenizer, Prepared& prepared) {
  Sample sample{{.span_end = number}};
  const std::vector<Exchange> exchanges = ExchangesOf(record);
  const Exchange& opening = exchanges.front();
  const std::string prompt = opening.text.substr(0, opening.answer_at);
  std::string_view answer;
  for (const Exchange& exchange : exchanges) {
    const bool opens = &exchange == &opening;
    const std::string_view text = exchange.text;
    const Tokens tokens = opens ? tokenizer.Encode(text) : EncodeWithin(tokenizer, text, answer);
    if (tokens.ids.empty()) Refuse("sample {} has an answer with no tokens", number);
    if (opens && prepared.bos && tokens.ids.front() != *prepared.bos)
      sample.parts.push_back(AppendBos(prepared));
    if (opens && exchange.question_at) {
      // Eviction happens at the position `questions_from`. That position must be at least 1,
      // because eviction keeps at least one of the tokens before it.
      sample.questions_from = std::max<int64_t>(
          sample.length() + FirstTokenFrom(tokens, text, *exchange.question_at), 1);
    }
    const SamplePart both = AppendPart(text, tokens, prepared);
    const int64_t first = both.begin + FirstTokenFrom(tokens, text, exchange.answer_at);
    if (first > both.begin) sample.parts.push_back({both.begin, first});
    if (sample.parts.empty())
      Refuse("sample {} starts with an answer, which no token predicts; give it a prompt", number);
    answer = text.substr(exchange.answer_at);
    sample.parts.push_back({first, both.end, /*scored=*/true, DepthOf(answer, prompt)});
  }
  return sample;
}

}  // namespace kvlab
