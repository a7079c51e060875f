#pragma once

#include <chrono>
#include <string>
#include <string_view>
#include <vector>

namespace kvlab {

// Writes one line to standard error. Control characters in it cannot affect the terminal.
void Say(std::string_view line);

// Shows progress on standard error. It redraws in place on a terminal, and otherwise logs lines.
class LiveView {
 public:
  LiveView();
  ~LiveView() { Clear(); }
  LiveView(const LiveView&) = delete;
  LiveView& operator=(const LiveView&) = delete;

  // Makes every later Show() write a line of three tab-separated fields: the word "progress", its
  // `fraction` and its `plain` text. No other line that kvctl writes to standard error has a tab.
  static void WriteForPrograms();

  // Draws `lines` on a terminal, and otherwise logs `plain`. Calls that come too soon are ignored.
  void Show(double fraction, const std::vector<std::string>& lines, const std::string& plain);
  // Writes a line that later progress does not overwrite.
  void Note(std::string_view line);
  void Clear();

 private:
  std::string Erasure() const;

  bool terminal_;
  size_t lines_drawn_ = 0;
  std::chrono::steady_clock::time_point next_draw_;
  std::chrono::milliseconds plain_interval_{2000};
};

// While this object exists, Ctrl-C prints `advice` and exits with code 130. Do not nest two.
class InterruptAdvice {
 public:
  explicit InterruptAdvice(std::string_view advice);
  ~InterruptAdvice();
  InterruptAdvice(const InterruptAdvice&) = delete;
  InterruptAdvice& operator=(const InterruptAdvice&) = delete;
};

}  // namespace kvlab
