#include "client/report/document.h"

#include <fmt/format.h>

#include <algorithm>

#include "client/output/phrases.h"
#include "client/output/study.h"

namespace kvlab {
namespace {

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
    size_t longest = 2;  // A Markdown code fence must be longer than any backtick run in it.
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

std::unique_ptr<Document> MakeMarkdownDocument() { return std::make_unique<MarkdownDocument>(); }

}  // namespace kvlab
