#include "client/commands/live_view.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>

#include "common/base/files.h"
#include "common/base/spelling.h"

namespace kvlab {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::milliseconds kRedrawInterval = 100ms;
constexpr std::chrono::milliseconds kLongestPlainInterval = 30s;

bool views_are_for_programs = false;
std::string interrupt_advice;  // Must be set before OnInterrupt() is installed.

void OnInterrupt(int signal) {
  [[maybe_unused]] const ssize_t written =
      write(STDERR_FILENO, interrupt_advice.data(), interrupt_advice.size());
  _exit(128 + signal);
}

}  // namespace

void Say(std::string_view line) { std::fputs((Printable(line) + '\n').c_str(), stderr); }

LiveView::LiveView() : terminal_(isatty(STDERR_FILENO) != 0 && Environment("TERM") != "dumb") {}

void LiveView::WriteForPrograms() { views_are_for_programs = true; }

std::string LiveView::Erasure() const {
  return lines_drawn_ == 0 ? "" : fmt::format("\r\x1b[{}A\x1b[J", lines_drawn_);
}

void LiveView::Show(double fraction, const std::vector<std::string>& lines,
                    const std::string& plain) {
  const auto now = std::chrono::steady_clock::now();
  if (now < next_draw_) return;
  next_draw_ = now + (terminal_ || views_are_for_programs ? kRedrawInterval : plain_interval_);
  if (views_are_for_programs) {
    return fmt::print(stderr, "progress\t{:.4f}\t{}\n", fraction, Printable(plain));
  }
  if (!terminal_) {
    plain_interval_ = std::min(2 * plain_interval_, kLongestPlainInterval);
    return Say(plain);
  }
  // Turn off the terminal's line wrapping, so that Erasure() can count on one row for each line.
  std::string frame = Erasure() + "\x1b[?7l";
  for (const std::string& line : lines) frame += Printable(line) + '\n';
  std::fputs((frame + "\x1b[?7h").c_str(), stderr);
  lines_drawn_ = lines.size();
}

void LiveView::Note(std::string_view line) {
  Clear();
  Say(line);
}

void LiveView::Clear() {
  std::fputs(Erasure().c_str(), stderr);
  lines_drawn_ = 0;
}

InterruptAdvice::InterruptAdvice(std::string_view advice) {
  interrupt_advice = '\n' + Printable(advice) + '\n';
  std::signal(SIGINT, OnInterrupt);
}

InterruptAdvice::~InterruptAdvice() { std::signal(SIGINT, SIG_DFL); }

}  // namespace kvlab
