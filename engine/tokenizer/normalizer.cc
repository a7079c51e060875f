#include "engine/tokenizer/normalizer.h"

#include <algorithm>
#include <array>
#include <optional>

#include "engine/tokenizer/unicode.h"

namespace kvlab {
namespace {

struct CodePoint {
  int32_t code = 0;
  int combining_class = 0;  // 0 for a base character, which Unicode calls a starter.
  int64_t origin = 0;
};

// The NFC of Hugging Face's `tokenizers` has old Unicode tables, and leaves newer characters alone.
bool IsNewerThanNfc(char32_t code) {
  return InRanges(kUnknownToNfc, code) || InRanges(kNewMarks, code) || InRanges(kNewCaseless, code);
}

void AppendDecomposed(int32_t code, int64_t origin, std::vector<CodePoint>& run) {
  if (code < 0x80 || IsNewerThanNfc(code)) {
    run.push_back({code, 0, origin});
    return;
  }
  std::array<int32_t, 8> parts{};
  int unused = 0;
  const int64_t count =
      utf8proc_decompose_char(code, parts.data(), parts.size(), UTF8PROC_DECOMPOSE, &unused);
  for (int64_t i = 0; i < count; ++i) {
    run.push_back({parts.at(i), utf8proc_get_property(parts.at(i))->combining_class, origin});
  }
}

void SortMarks(std::vector<CodePoint>& run) {
  const auto is_starter = [](const CodePoint& c) { return c.combining_class == 0; };
  for (auto marks = run.begin(); marks != run.end();) {
    marks = std::find_if_not(marks, run.end(), is_starter);
    const auto end = std::find_if(marks, run.end(), is_starter);
    if (end - marks > 1) std::ranges::stable_sort(marks, end, {}, &CodePoint::combining_class);
    marks = end;
  }
}

std::optional<int32_t> Composite(int32_t starter, int32_t next) {
  // utf8proc 2.8 mistakes the Hangul vowel U+11A7 for an empty final consonant, and drops it.
  constexpr int32_t kBeforeHangulFinals = 0x11A7;
  if (next == kBeforeHangulFinals || IsNewerThanNfc(next)) return std::nullopt;
  std::array<int32_t, 2> pair = {starter, next};
  constexpr auto kOptions = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  if (utf8proc_normalize_utf32(pair.data(), 2, kOptions) != 1 || IsNewerThanNfc(pair[0])) {
    return std::nullopt;
  }
  return pair[0];
}

void Compose(std::vector<CodePoint>& run) {
  size_t kept = 0;
  CodePoint* starter = nullptr;
  for (const CodePoint next : run) {
    const bool reaches_starter =
        starter != nullptr &&
        (starter == &run[kept - 1] || run[kept - 1].combining_class < next.combining_class);
    if (const auto composite =
            reaches_starter ? Composite(starter->code, next.code) : std::nullopt) {
      starter->code = *composite;
      continue;
    }
    run[kept] = next;
    if (next.combining_class == 0) starter = &run[kept];
    ++kept;
  }
  run.resize(kept);
}

// Appends the NFC form of `run` to `out`, and empties `run`. For each new byte, it appends to
// `out.origins` the offset in `original` that the byte came from. All the bytes of a changed
// character get the offset of its source character. An offset is raised if need be, so that the
// offsets never decrease.
void Flush(std::vector<CodePoint>& run, std::string_view original, NormalizedText& out) {
  SortMarks(run);
  Compose(run);
  for (const CodePoint& character : run) {
    std::array<uint8_t, 4> buffer{};
    const int64_t length = utf8proc_encode_char(character.code, buffer.data());
    const std::string_view bytes(reinterpret_cast<const char*>(buffer.data()), length);
    const bool unchanged = original.substr(character.origin).starts_with(bytes);
    out.text += bytes;
    for (int64_t i = 0; i < length; ++i) {
      const int64_t earliest = out.origins.empty() ? 0 : out.origins.back();
      out.origins.push_back(std::max(earliest, character.origin + (unchanged ? i : 0)));
    }
  }
  run.clear();
}

}  // namespace

// utf8proc's own NFC does not say where each byte came from, and sorts a run of marks in quadratic
// time, so only its tables are used here.
NormalizedText NormalizeNfc(std::string_view text) {
  NormalizedText out;
  out.text.reserve(text.size());
  out.origins.reserve(text.size());
  std::vector<CodePoint> run;
  for (int64_t offset = 0; offset < std::ssize(text);) {
    const std::string_view character = FirstCharacter(text.substr(offset));
    if (character.size() == 1) Flush(run, text, out);  // ASCII never joins what comes before it.
    AppendDecomposed(FirstCodePoint(character), offset, run);
    offset += std::ssize(character);
  }
  Flush(run, text, out);
  return out;
}

static NormalizedText Apply(const Rewrite& step, std::string_view text) {
  if (step.nfc) return NormalizeNfc(text);
  NormalizedText result;
  const auto append = [&](std::string_view part, int64_t origin) {
    result.text += part;
    result.origins.insert(result.origins.end(), part.size(), origin);
  };
  if (!text.empty()) append(step.prefix, 0);
  for (int64_t at = 0; at < std::ssize(text);) {
    const bool replaced = !step.from.empty() && text.substr(at).starts_with(step.from);
    append(replaced ? step.to : text.substr(at, 1), at);
    at += replaced ? std::ssize(step.from) : 1;
  }
  return result;
}

NormalizedText Rewritten(std::string_view text, const std::vector<Rewrite>& steps) {
  NormalizedText result = Apply(steps.empty() ? Rewrite{} : steps.front(), text);
  for (size_t i = 1; i < steps.size(); ++i) {
    NormalizedText next = Apply(steps[i], result.text);
    for (int64_t& origin : next.origins) origin = result.origins[origin];
    result = std::move(next);
  }
  return result;
}

}  // namespace kvlab
