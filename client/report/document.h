#pragma once

#include <memory>
#include <string>
#include <vector>

#include "client/report/markup.h"
#include "common/results/report.h"
#include "common/results/table.h"

namespace kvlab {

// Builds a report from top to bottom. Callers pass plain text, and each subclass escapes it.
class Document {
 public:
  virtual ~Document() = default;

  virtual void AddHeading(int level, const std::string& text) = 0;
  virtual void AddVerdict(Verdict verdict, const std::string& text) = 0;
  virtual void AddLines(const std::vector<std::string>& lines) = 0;
  virtual void AddTable(const TextTable& table) = 0;
  virtual void AddFile(const std::string& caption, const std::string& contents) = 0;

  virtual bool ShowsPlots() const = 0;
  virtual void AddPlot(const std::string& caption, const Drawing& drawing) = 0;

  virtual std::string Text() const = 0;
};

std::unique_ptr<Document> MakeMarkdownDocument();

}  // namespace kvlab
