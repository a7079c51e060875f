#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "client/stats/worst.h"
#include "common/results/table.h"

// The table `tokens`, and what `kvctl worst` prints. Their columns are in
// docs/reference/results.md.
namespace kvlab {

// Escapes bytes into one line of UTF-8 without loss. It writes \\, \n, \r and \t, and \xNN for each
// byte of an invisible or incomplete character.
std::string Visible(std::string_view bytes);

// Renders the table a span at a time. For people, each span is a table of its own.
class TokensWriter {
 public:
  explicit TokensWriter(Format format) : format_(format) {}

  std::string Next(const SpanTokens& span);  // The span must have its text.
  std::string End() const;

 private:
  Format format_;
  bool started_ = false;
};

std::string RenderWorst(const std::string& arm, const std::vector<ScoredToken>& tokens,
                        Format format);

}  // namespace kvlab
