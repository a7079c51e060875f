#include "engine/tokenizer/splitter.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <new>
#include <utility>

#include "common/base/error.h"
#include "engine/tokenizer/unicode.h"

namespace kvlab {
namespace {

constexpr std::string_view kGpt2 =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwen35 =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N})"
    R"(| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwen2 = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
                                    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kLlama3 =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kO200k =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kTekken =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"(|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
// DeepSeek-V3 splits by these three in turn. The second matches Chinese characters and kana.
constexpr std::string_view kDeepseekDigits = R"(\p{N}{1,3})";
constexpr std::string_view kDeepseekIdeographs = "[\u4E00-\u9FA5\u3040-\u309F\u30A0-\u30FF]+";
constexpr std::string_view kDeepseekWords =
    R"([!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+)"
    R"(| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

// None of these patterns matches the empty string or needs more than linear time.
constexpr std::array kKnownPatterns = {kGpt2, kQwen35, kQwen2, kLlama3, kO200k, kTekken};
// The same holds for these patterns, but their matches need not cover the whole text.
constexpr std::array kPartialPatterns = {kDeepseekDigits, kDeepseekIdeographs, kDeepseekWords};

std::string ClassMembers(std::span<const CodeRange> ranges) {
  std::string members;
  for (const CodeRange& range : ranges) {
    members += fmt::format(R"(\x{{{:X}}}-\x{{{:X}}})", uint32_t{range.first}, uint32_t{range.last});
  }
  return members;
}

// Rewrites a known pattern so that its character classes match the same characters in PCRE2 as in
// Oniguruma, the regex engine of `tokenizers`. For example, only PCRE2's \s matches U+180E.
std::string ToPcre2(std::string_view pattern) {
  const std::array<std::pair<std::string_view, std::string>, 9> classes = {{
      {R"(\p{Lu})", R"(\p{Lu})" + ClassMembers(kNewUpperCase)},
      {R"(\p{Ll})", R"(\p{Ll})" + ClassMembers(kNewLowerCase)},
      // \p{Lm} needs no entry, because kNewCaseless includes its new characters, and the known
      // patterns use it only in brackets that also have \p{Lo}.
      {R"(\p{Lo})", R"(\p{Lo})" + ClassMembers(kNewCaseless)},
      {R"(\s)", ClassMembers(kWhiteSpace)},
      {R"(\S)", "^" + ClassMembers(kWhiteSpace)},  // No known pattern has \S inside brackets.
      {R"(\p{L})", R"(\p{L})" + ClassMembers(kNewUpperCase) + ClassMembers(kNewLowerCase) +
                       ClassMembers(kNewCaseless)},
      {R"(\p{M})", R"(\p{M})" + ClassMembers(kNewMarks)},
      {R"(\p{N})", R"(\p{N})" + ClassMembers(kNewNumbers)},
      {R"(\p{P}\p{S})", R"(\p{P}\p{S})" + ClassMembers(kNewPunctuationAndSymbols)},
  }};
  std::string result;
  bool in_brackets = false;
  while (!pattern.empty()) {
    const auto named = std::ranges::find_if(
        classes, [&](const auto& entry) { return pattern.starts_with(entry.first); });
    if (named != classes.end()) {
      result += in_brackets ? named->second : "[" + named->second + "]";
      pattern.remove_prefix(named->first.size());
      continue;
    }
    if (pattern[0] == '[' || pattern[0] == ']') in_brackets = pattern[0] == '[';
    result += pattern[0];
    pattern.remove_prefix(1);
  }
  return result;
}

}  // namespace

std::optional<Splitter> Splitter::ForPattern(std::string_view pattern, bool matches_all) {
  // Some files have literal line ends where the known patterns have \r and \n.
  std::string escaped;
  for (const char c : pattern) escaped += c == '\r' ? "\\r" : c == '\n' ? "\\n" : std::string(1, c);
  const bool partial = !matches_all && std::ranges::count(kPartialPatterns, escaped) > 0;
  if (!partial && std::ranges::count(kKnownPatterns, escaped) == 0) return std::nullopt;
  return Splitter(ToPcre2(escaped));
}

std::vector<std::string_view> KnownSplitPatterns(std::string_view name) {
  if (name == "deepseek") return {kPartialPatterns.begin(), kPartialPatterns.end()};
  for (const auto& [own, pattern] : {std::pair{"gpt2", kGpt2},
                                     {"llama3", kLlama3},
                                     {"o200k", kO200k},
                                     {"qwen2", kQwen2},
                                     {"qwen35", kQwen35},
                                     {"tekken", kTekken}}) {
    if (name == own) return {pattern};
  }
  Fail(ErrorKind::kInternal, "there is no split pattern {}", name);
}

Splitter Splitter::Before(std::string_view character) {
  return Splitter(fmt::format(R"(\Q{0}\E?[^\Q{0}\E]++|\Q{0}\E)", character));
}

Splitter Splitter::After(std::string_view character) {
  return Splitter(fmt::format(R"([^\Q{0}\E]++\Q{0}\E?|\Q{0}\E)", character));
}

Splitter Splitter::Gpt2() { return Splitter(ToPcre2(kGpt2)); }

Splitter Splitter::Digits(bool singly) {
  return Splitter(R"([\p{N})" + ClassMembers(kNewNumbers) + ClassMembers(kNewerDigits) +
                  (singly ? "]" : "]+"));
}

Splitter::Splitter(const std::string& pcre2_pattern) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pcre2_pattern.data()),
                            pcre2_pattern.size(), PCRE2_UTF | PCRE2_UCP, &error, &offset, nullptr),
              pcre2_code_free);
  if (!code_) Fail(ErrorKind::kInternal, "PCRE2 cannot compile a split pattern: error {}", error);
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);  // If this fails, matching is only slower.
}

std::vector<std::string_view> Splitter::Split(const std::vector<std::string_view>& pieces) const {
  const std::shared_ptr<pcre2_match_data> match(pcre2_match_data_create(1, nullptr),
                                                pcre2_match_data_free);
  const std::shared_ptr<pcre2_match_context> context(pcre2_match_context_create(nullptr),
                                                     pcre2_match_context_free);
  if (!match || !context) throw std::bad_alloc();
  pcre2_set_match_limit(context.get(), std::numeric_limits<uint32_t>::max());
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match.get());

  std::vector<std::string_view> parts;
  for (std::string_view rest : pieces) {
    while (!rest.empty()) {
      // The text is known to be UTF-8. PCRE2's check would read all of `rest` again at each match.
      const int status =
          pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(rest.data()), rest.size(), 0,
                      PCRE2_NO_UTF_CHECK, match.get(), context.get());
      if (status == PCRE2_ERROR_NOMATCH) break;
      if (status < 0) Fail(ErrorKind::kInternal, "PCRE2 cannot split the text: error {}", status);
      if (bounds[0] > 0) parts.push_back(rest.substr(0, bounds[0]));
      parts.push_back(rest.substr(bounds[0], bounds[1] - bounds[0]));
      rest.remove_prefix(bounds[1]);
    }
    if (!rest.empty()) parts.push_back(rest);
  }
  return parts;
}

}  // namespace kvlab
