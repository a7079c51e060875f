#include "client/output/token_tables.h"

#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>
#include <utility>

#include "client/output/phrases.h"
#include "client/stats/statistics.h"
#include "common/base/excerpt.h"
#include "common/experiment/sample_label.h"
#include "common/results/table.h"

namespace kvlab {
namespace {

constexpr int64_t kLeadBytesForPeople = 60;

bool IsInvisible(utf8proc_int32_t point) {
  const utf8proc_category_t category = utf8proc_category(point);
  return category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CF ||
         category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

TextTable TokensTable(const SpanTokens& span) {
  TextTable table{{"arm", "context", "recall", "span_end", "position", "token_id", "text", "kl",
                   "log_prob", "ref_log_prob", "delta_p", "top1"}};
  const TokenFigures& figures = span.figures;
  for (size_t i = 0; i < figures.kl.size(); ++i) {
    const int64_t begin = span.offsets.at(i);
    table.rows.push_back({span.arm, span.sample.context, Maybe(span.sample.recall),
                          span.sample.span_end, PositionOf(span, i), int64_t{span.ids.at(i)},
                          Visible(span.text.substr(begin, span.End(i) - begin)),
                          double{figures.kl[i]}, double{figures.log_prob[i]},
                          double{figures.ref_log_prob[i]}, DeltaP(figures, i),
                          int64_t{figures.top1[i]}});
  }
  return table;
}

// Returns some of the text before the token, followed by the token between « and ». If the token
// starts or ends inside a UTF-8 character, the marks enclose that whole character.
std::string InItsText(const ScoredToken& token) {
  const std::string text = token.before + token.text + token.after;
  int64_t mark = std::ssize(token.before);
  while (mark > 0 && ContinuesCharacter(text, mark)) --mark;
  const int64_t start = LeadStart(text, mark, kLeadBytesForPeople);
  return fmt::format("{}«{}»", Visible(text.substr(start, mark - start)),
                     Visible(text.substr(mark)));
}

TextTable WorstForPeople(const std::vector<ScoredToken>& tokens) {
  const auto probability = [](double p) { return Rounded{fmt::format("{:#.3g}", p)}; };
  TextTable table{{"Context", "Span end", "Position", "KL", "Ref p", "Arm p", "Text"}};
  for (const ScoredToken& token : tokens) {
    table.rows.push_back({Rounded{ContextText(token.sample.condition())}, token.sample.span_end,
                          token.position, Rounded{KlText(token.kl)}, probability(token.ref_p),
                          probability(token.p), InItsText(token)});
  }
  return table;
}

}  // namespace

std::string Visible(std::string_view bytes) {
  constexpr std::string_view kNamed = "\\\n\r\t";
  constexpr std::string_view kNames = "\\nrt";
  std::string text;
  while (!bytes.empty()) {
    utf8proc_int32_t point = 0;
    const int64_t length = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(bytes.data()),
                                            std::ssize(bytes), &point);
    const std::string_view character = bytes.substr(0, std::max<int64_t>(length, 1));
    if (const size_t named = kNamed.find(character[0]); named != std::string_view::npos) {
      text += '\\';
      text += kNames[named];
    } else if (length > 0 && !IsInvisible(point)) {
      text += character;
    } else {
      for (const char byte : character) {
        text += fmt::format("\\x{:02x}", unsigned{static_cast<unsigned char>(byte)});
      }
    }
    bytes.remove_prefix(character.size());
  }
  return text;
}

std::string TokensWriter::Next(const SpanTokens& span) {
  std::string text = Render(TokensTable(span), format_);
  const bool first = !std::exchange(started_, true);
  if (format_ == Format::kJson) {
    text.erase(text.rfind('}') + 1);  // Drop the array's "]", so that more rows can follow.
    if (!first) text.front() = ',';
  } else if (!first && !IsForPeople(format_)) {
    text.erase(0, text.find('\n') + 1);
  } else if (!first) {
    text.insert(text.begin(), '\n');
  }
  return text;
}

std::string TokensWriter::End() const {
  if (!started_) return Render(TokensTable({}), format_);
  return format_ == Format::kJson ? "\n]\n" : "";
}

std::string RenderWorst(const std::string& arm, const std::vector<ScoredToken>& tokens,
                        Format format) {
  if (IsForPeople(format)) return Render(WorstForPeople(tokens), format);
  TextTable table{{"arm", "context", "recall", "span_end", "position", "token_id", "text", "kl",
                   "p", "ref_p", "top1", "before"}};
  for (const ScoredToken& token : tokens) {
    table.rows.push_back({arm, token.sample.context, Maybe(token.sample.recall),
                          token.sample.span_end, token.position, int64_t{token.id},
                          Visible(token.text), token.kl, token.p, token.ref_p, Flag(token.top1),
                          Visible(token.before)});
  }
  return Render(table, format);
}

}  // namespace kvlab
