#pragma once

#include <chrono>
#include <string>
#include <string_view>
#include <vector>

namespace kvlab {

// Writes one line to standard error. Control characters in it cannot affect the terminal.
void Say(std::string_view line);

// Progress on standard error: redrawn in place on a terminal, an occasional plain line elsewhere.
class LiveView {
 public:
  LiveView();
  ~LiveView() { Clear(); }
  LiveView(const LiveView&) = delete;
  LiveView& operator=(const LiveView&) = delete;

  // Makes every view write tab-separated lines: the word "progress", the fraction done and `plain`.
  // No other line on standard error has a tab.
  static void WriteForPrograms();

  // Shows `lines` on a terminal, or else `plain` if a line is due.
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

// While it lives, Ctrl-C prints `advice` and exits with code 130. Only one may live at a time.
class InterruptAdvice {
 public:
  explicit InterruptAdvice(std::string_view advice);
  ~InterruptAdvice();
  InterruptAdvice(const InterruptAdvice&) = delete;
  InterruptAdvice& operator=(const InterruptAdvice&) = delete;
};

}  // namespace kvlab
