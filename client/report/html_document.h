#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "client/report/document.h"

namespace kvlab {

// Returns <tag class="style">text</tag>, with `text` escaped.
std::string Element(std::string_view tag, std::string_view text, std::string_view style = "");

// An HTML page that is also well-formed XML. It is self-contained, unless the constructor is given
// `script`, the URL of a JavaScript file on the page's own server.
class HtmlDocument : public Document {
 public:
  // Takes a table cell's row, column and escaped text, and returns the HTML to put in that cell.
  using Decorate = std::function<std::string(size_t, size_t, std::string)>;

  explicit HtmlDocument(std::string title, std::string script = "")
      : title_(std::move(title)), script_(std::move(script)) {}

  void AddHeading(int level, const std::string& text) override;
  void AddVerdict(Verdict verdict, const std::string& text) override;
  void AddLines(const std::vector<std::string>& lines) override;
  void AddTable(const TextTable& table) override { AddTable(table, nullptr); }
  void AddFile(const std::string& caption, const std::string& contents) override;
  bool ShowsPlots() const override { return true; }
  void AddPlot(const std::string& caption, const Drawing& drawing) override;
  std::string Text() const override;

  // The HTML that `decorate` returns, and `markup`, are inserted as they are, so the caller must
  // escape any text that it adds to them.
  void AddTable(const TextTable& table, const Decorate& decorate);
  void AddMarkup(std::string_view markup) { body_ += markup; }

  const std::string& body() const { return body_; }

 private:
  void AddFigure(const std::string& caption, const std::string& markup);

  std::string title_;
  std::string script_;
  std::string body_;
};

}  // namespace kvlab
