#include "client/report/html_document.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "client/output/phrases.h"
#include "common/base/spelling.h"

namespace kvlab {
namespace {

constexpr std::array kPageStyle{
#include "page_style.inc"
};

constexpr size_t kLongestUnbrokenCell = 60;  // Bytes.

std::string Enclosed(std::string_view tag, std::string_view markup, std::string_view style) {
  return fmt::format("<{0}{1}>{2}</{0}>", tag,
                     style.empty() ? "" : fmt::format(" class=\"{}\"", style), markup);
}

}  // namespace

std::string Element(std::string_view tag, std::string_view text, std::string_view style) {
  return Enclosed(tag, EscapeMarkup(Printable(text)), style);
}

void HtmlDocument::AddHeading(int level, const std::string& text) {
  body_ += Element(fmt::format("h{}", level), text) + '\n';
}

void HtmlDocument::AddVerdict(Verdict verdict, const std::string& text) {
  body_ += Element("p", text, fmt::format("verdict {}", VerdictName(verdict))) + '\n';
}

void HtmlDocument::AddLines(const std::vector<std::string>& lines) {
  const bool list = lines.size() > 1;
  if (list) body_ += "<ul>\n";
  for (const std::string& line : lines) body_ += Element(list ? "li" : "p", line) + '\n';
  if (list) body_ += "</ul>\n";
}

void HtmlDocument::AddTable(const TextTable& table, const Decorate& decorate) {
  std::vector<bool> numeric;
  body_ += "<table>\n<thead><tr>";
  for (size_t i = 0; i < table.header.size(); ++i) {
    numeric.push_back(std::ranges::none_of(
        table.rows, [&](const Row& row) { return std::holds_alternative<std::string>(row[i]); }));
    body_ += Element("th", table.header[i], numeric[i] ? "number" : "");
  }
  body_ += "</tr></thead>\n<tbody>\n";
  for (size_t row = 0; row < table.rows.size(); ++row) {
    body_ += "<tr>";
    for (size_t i = 0; i < table.header.size(); ++i) {
      const std::string text = CellText(table.rows[row][i]);
      const std::string markup = EscapeMarkup(Printable(text));
      const char* length = text.size() > kLongestUnbrokenCell ? "long" : "short";
      body_ += Enclosed("td", decorate ? decorate(row, i, markup) : markup,
                        numeric[i] ? "number" : length);
    }
    body_ += "</tr>\n";
  }
  body_ += "</tbody></table>\n";
}

void HtmlDocument::AddFile(const std::string& caption, const std::string& contents) {
  AddFigure(caption,
            fmt::format("<pre><code>{}</code></pre>", EscapeMarkup(PrintableLines(contents))));
}

void HtmlDocument::AddPlot(const std::string& caption, const Drawing& drawing) {
  AddFigure(caption, SvgElement(drawing));
}

std::string HtmlDocument::Text() const {
  const bool live = !script_.empty();
  return fmt::format(R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8"/>
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'{}"/>
<meta name="viewport" content="width=device-width, initial-scale=1"/>
{}{}
<style>
{}{}</style>
</head>
<body>
{}</body>
</html>
)",
                     live ? "; script-src 'self'; connect-src 'self'" : "",
                     Element("title", title_),
                     live ? fmt::format(R"(<script src="{}" defer=""></script>)", script_) : "",
                     PlotStyle(), kPageStyle.front(), body_);
}

void HtmlDocument::AddFigure(const std::string& caption, const std::string& markup) {
  body_ += fmt::format("<figure>{}\n{}</figure>\n",
                       caption.empty() ? "" : Element("figcaption", caption), markup);
}

}  // namespace kvlab
