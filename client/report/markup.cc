#include "client/report/markup.h"

#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "common/base/spelling.h"

namespace kvlab {
namespace {

constexpr utf8proc_int32_t kReplacement = 0xFFFD;

struct Character {
  utf8proc_int32_t point;  // kReplacement for a byte that is not UTF-8.
  size_t bytes;
};

Character FirstOf(std::string_view text) {
  utf8proc_int32_t point = 0;
  const int64_t bytes = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                                         std::ssize(text), &point);
  return bytes > 0 ? Character{point, static_cast<size_t>(bytes)} : Character{kReplacement, 1};
}

// A character's width as a share of the font size. The ASCII widths are close to Helvetica's.
double Advance(utf8proc_int32_t point) {
  constexpr std::array<std::pair<std::string_view, double>, 7> kWidths{{{"'ijl|", 0.22},
                                                                        {" !,./:;I[\\]ft", 0.28},
                                                                        {"\"()*-`r{}", 0.34},
                                                                        {"J^cksvxyz", 0.5},
                                                                        {"&ABEFKLPSTVXYZ", 0.65},
                                                                        {"CDGHNOQRUw", 0.73},
                                                                        {"%@MWm", 0.86}}};
  if (point >= 0x80) return std::min(1.0, 0.6 * utf8proc_charwidth(point));
  for (const auto& [characters, width] : kWidths) {
    if (characters.find(static_cast<char>(point)) != std::string_view::npos) return width;
  }
  return 0.56;
}

std::string Open(double width, double height, std::string_view description) {
  return fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" class="plot" role="img" aria-label="{2}" )"
      R"(width="{0:.0f}" height="{1:.0f}" viewBox="0 0 {0:.0f} {1:.0f}">)"
      "\n",
      width, height, EscapeMarkup(Printable(description)));
}

}  // namespace

std::string EscapeMarkup(std::string_view text) {
  std::string escaped;
  while (!text.empty()) {
    const auto [point, bytes] = FirstOf(text);
    if (point == '&' || point == '<' || point == '>' || point == '"' || point == '\'') {
      escaped += fmt::format("&#{};", point);
    } else if ((point < ' ' && point != '\n' && point != '\t') ||
               (point >= kReplacement && point <= 0xFFFF)) {
      escaped += "\uFFFD";
    } else {
      escaped += text.substr(0, bytes);
    }
    text.remove_prefix(bytes);
  }
  return escaped;
}

double TextWidth(std::string_view text, double size) {
  const std::string printable = Printable(text);
  double width = 0;
  for (text = printable; !text.empty();) {
    const auto [point, bytes] = FirstOf(text);
    width += Advance(point);
    text.remove_prefix(bytes);
  }
  return width * size;
}

std::vector<std::string> Wrap(std::string_view text, double width, double size) {
  std::vector<std::string> lines;
  while (!text.empty()) {
    size_t end = 0;
    for (double used = 0; end < text.size();) {
      const size_t bytes = FirstOf(text.substr(end)).bytes;
      used += TextWidth(text.substr(end, bytes), size);
      if (used > width && end > 0) break;
      end += bytes;
    }
    const size_t space = end < text.size() ? text.rfind(' ', end) : std::string_view::npos;
    const bool at_space = space != std::string_view::npos;
    lines.emplace_back(text.substr(0, at_space ? space : end));
    text.remove_prefix(at_space ? space + 1 : end);
  }
  return lines;
}

std::string SvgText(Point at, std::string_view text, std::string_view style, Align align,
                    double size) {
  constexpr double kMiddleToBaseline = 0.35;
  const double width = TextWidth(text, size);
  return fmt::format(R"(<text class="{}" x="{:.1f}" y="{:.1f}" font-size="{}" textLength="{:.1f}" )"
                     R"(lengthAdjust="spacingAndGlyphs">{}</text>)"
                     "\n",
                     style, at.x - width * static_cast<int>(align) / 2,
                     at.y + kMiddleToBaseline * size, size, width, EscapeMarkup(Printable(text)));
}

std::string SvgLine(const std::vector<Point>& points, std::string_view style) {
  std::vector<std::string> pairs;
  pairs.reserve(points.size());
  for (const auto& [x, y] : points) pairs.push_back(fmt::format("{:.1f},{:.1f}", x, y));
  return fmt::format("<polyline class=\"{}\" points=\"{}\"/>\n", style, fmt::join(pairs, " "));
}

std::string SvgElement(const Drawing& drawing) {
  return Open(drawing.width, drawing.height, drawing.description) + drawing.shapes + "</svg>\n";
}

std::string SvgFile(const std::vector<Drawing>& drawings) {
  double width = 0;
  double height = 0;
  std::string groups;
  for (const Drawing& drawing : drawings) {
    groups +=
        fmt::format("<g transform=\"translate(0 {:.0f})\">\n{}</g>\n", height, drawing.shapes);
    width = std::max(width, drawing.width);
    height += drawing.height;
  }
  // The file has its own background, so that it is legible on a page of any theme.
  return fmt::format(
      "{}<style>\n{}</style>\n<rect class=\"paper\" width=\"100%\" height=\"100%\" rx=\"6\"/>\n"
      "{}</svg>\n",
      Open(width, height, drawings.front().description), PlotStyle(), groups);
}

std::string_view PlotStyle() {
  static constexpr std::array kStyle{
#include "plot_style.inc"
  };
  return kStyle.front();
}

}  // namespace kvlab
