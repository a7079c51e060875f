#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "client/stats/worst.h"
#include "common/results/table.h"

// Output for `--table tokens` and `kvctl worst`. docs/reference/results.md lists the columns.
namespace kvlab {

// Escapes `bytes` reversibly, as one line of valid UTF-8. It uses \\, \n, \r and \t as C does, and
// \xNN for each byte of an invisible or incomplete character.
std::string Visible(std::string_view bytes);

// Renders per-token results one span at a time. Human-readable formats get a table for each span.
class TokensWriter {
 public:
  explicit TokensWriter(Format format) : format_(format) {}

  std::string Next(const SpanTokens& span);  // `span.text` must have been fetched.
  std::string End() const;

 private:
  Format format_;
  bool started_ = false;
};

std::string RenderWorst(const std::string& arm, const std::vector<ScoredToken>& tokens,
                        Format format);

}  // namespace kvlab
