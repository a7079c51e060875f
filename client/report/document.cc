#include "client/report/document.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "client/output/phrases.h"
#include "client/output/study.h"
#include "common/base/spelling.h"

namespace kvlab {
namespace {

constexpr std::array kPageStyle{
#include "page_style.inc"
};

constexpr size_t kLongestUnbrokenCell = 60;  // Bytes.

std::string Element(std::string_view tag, std::string_view text, std::string_view style = "") {
  return fmt::format("<{0}{1}>{2}</{0}>", tag,
                     style.empty() ? "" : fmt::format(" class=\"{}\"", style),
                     EscapeMarkup(Printable(text)));
}

class HtmlDocument : public Document {
 public:
  explicit HtmlDocument(std::string title) : title_(std::move(title)) {}

  void AddHeading(int level, const std::string& text) override {
    body_ += Element(fmt::format("h{}", level), text) + '\n';
  }

  void AddVerdict(Verdict verdict, const std::string& text) override {
    body_ += Element("p", text, fmt::format("verdict {}", VerdictName(verdict))) + '\n';
  }

  void AddLines(const std::vector<std::string>& lines) override {
    const bool list = lines.size() > 1;
    if (list) body_ += "<ul>\n";
    for (const std::string& line : lines) body_ += Element(list ? "li" : "p", line) + '\n';
    if (list) body_ += "</ul>\n";
  }

  void AddTable(const TextTable& table) override {
    std::vector<bool> numeric;
    body_ += "<table>\n<thead><tr>";
    for (size_t i = 0; i < table.header.size(); ++i) {
      numeric.push_back(std::ranges::none_of(
          table.rows, [&](const Row& row) { return std::holds_alternative<std::string>(row[i]); }));
      body_ += Element("th", table.header[i], numeric[i] ? "number" : "");
    }
    body_ += "</tr></thead>\n<tbody>\n";
    for (const Row& row : table.rows) {
      body_ += "<tr>";
      for (size_t i = 0; i < row.size(); ++i) {
        const std::string text = CellText(row[i]);
        const char* length = text.size() > kLongestUnbrokenCell ? "long" : "short";
        body_ += Element("td", text, numeric[i] ? "number" : length);
      }
      body_ += "</tr>\n";
    }
    body_ += "</tbody></table>\n";
  }

  void AddFile(const std::string& caption, const std::string& contents) override {
    AddFigure(caption,
              fmt::format("<pre><code>{}</code></pre>", EscapeMarkup(PrintableLines(contents))));
  }

  bool ShowsPlots() const override { return true; }

  void AddPlot(const std::string& caption, const Drawing& drawing) override {
    AddFigure(caption, SvgElement(drawing));
  }

  std::string Text() const override {
    return fmt::format(R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8"/>
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'"/>
<meta name="viewport" content="width=device-width, initial-scale=1"/>
{}
<style>
{}{}</style>
</head>
<body>
{}</body>
</html>
)",
                       Element("title", title_), PlotStyle(), kPageStyle.front(), body_);
  }

 private:
  void AddFigure(const std::string& caption, const std::string& markup) {
    body_ += fmt::format("<figure>{}\n{}</figure>\n",
                         caption.empty() ? "" : Element("figcaption", caption), markup);
  }

  std::string title_;
  std::string body_;
};

class MarkdownDocument : public Document {
 public:
  void AddHeading(int level, const std::string& text) override {
    blocks_.push_back(std::string(level, '#') + ' ' + Paragraph({text}, Format::kMarkdown));
  }

  void AddVerdict(Verdict /*verdict*/, const std::string& text) override { AddLines({text}); }

  void AddLines(const std::vector<std::string>& lines) override {
    if (!lines.empty()) blocks_.push_back(Paragraph(lines, Format::kMarkdown));
  }

  void AddTable(const TextTable& table) override {
    blocks_.push_back(Render(table, Format::kMarkdown));
  }

  void AddFile(const std::string& caption, const std::string& contents) override {
    size_t longest = 2;  // The fence must be longer than any run of backticks inside it.
    size_t run = 0;
    for (const char c : contents) {
      run = c == '`' ? run + 1 : 0;
      longest = std::max(longest, run);
    }
    AddLines({caption + ':'});
    blocks_.push_back(
        fmt::format("{0}\n{1}{0}\n", std::string(longest + 1, '`'), PrintableLines(contents)));
  }

  bool ShowsPlots() const override { return false; }

  void AddPlot(const std::string& /*caption*/, const Drawing& /*drawing*/) override {}

  std::string Text() const override { return fmt::format("{}", fmt::join(blocks_, "\n")); }

 private:
  std::vector<std::string> blocks_;
};

}  // namespace

std::unique_ptr<Document> MakeHtmlDocument(const std::string& title) {
  return std::make_unique<HtmlDocument>(title);
}

std::unique_ptr<Document> MakeMarkdownDocument() { return std::make_unique<MarkdownDocument>(); }

}  // namespace kvlab
