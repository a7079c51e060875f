// The KL-against-bits plot: its front, and where its labels go.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "client/report/front_plot.h"
#include "client/report/labels.h"

namespace kvlab {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

bool Apart(const Box& a, const Box& b) {
  constexpr double kSlack = 1e-9;
  return std::max(a.left, b.left) + kSlack >= std::min(a.right, b.right) ||
         std::max(a.top, b.top) + kSlack >= std::min(a.bottom, b.bottom);
}

bool Misses(const std::vector<Point>& line, const Box& box) {
  for (size_t i = 1; i < line.size(); ++i) {
    for (int step = 0; step <= 20; ++step) {
      const double x = line[i - 1].x + (line[i].x - line[i - 1].x) * step / 20;
      const double y = line[i - 1].y + (line[i].y - line[i - 1].y) * step / 20;
      if (x > box.left && x < box.right && y > box.top && y < box.bottom) return false;
    }
  }
  return true;
}

// A share `crowded` of them repeat the place of an earlier one, or its bits.
std::vector<Mark> RandomMarks(int count, double crowded, const Box& area, std::mt19937& random) {
  const auto between = [&](double low, double high) {
    return low + (high - low) * static_cast<double>(random()) / std::mt19937::max();
  };
  std::vector<Mark> marks;
  for (int i = 0; i < count; ++i) {
    Point at{between(area.left + 8, area.right - 8), between(area.top + 8, area.bottom - 8)};
    if (i > 0 && between(0, 1) < crowded) {
      const Point earlier = marks[random() % marks.size()].at;
      at = {earlier.x, crowded < 1 && random() % 2 == 0 ? at.y : earlier.y};
    }
    marks.push_back({at, at.y - between(0, 20), at.y + between(0, 20),
                     random() % 100 == 0 ? 900 : between(6, 130)});
  }
  return marks;
}

void CheckLabels(const std::vector<Label>& labels, const std::vector<Mark>& marks,
                 const Box& room) {
  ASSERT_EQ(labels.size(), marks.size());
  for (size_t i = 0; i < labels.size(); ++i) {
    const Box& box = labels[i].box;
    ASSERT_NEAR(box.right - box.left, marks[i].label_width, 1e-9);
    ASSERT_NEAR(box.bottom - box.top, kLabelHeight, 1e-9);
    ASSERT_TRUE(box.left >= room.left && box.right <= room.right && box.top >= room.top &&
                box.bottom <= room.bottom + 1e-9);
    for (size_t j = 0; j < labels.size(); ++j) {
      const auto [x, y] = marks[j].at;
      ASSERT_TRUE(i == j || Apart(box, labels[j].box));
      ASSERT_TRUE(Apart(box, {x - kMarkRadius, y - kMarkRadius, x + kMarkRadius, y + kMarkRadius}));
      ASSERT_TRUE(Apart(box, {x - kCapRadius, marks[j].top, x + kCapRadius, marks[j].bottom}));
      ASSERT_TRUE(Misses(labels[j].leader, box));
    }
  }
}

TEST(ReportPlot, LabelsTouchNothing) {
  for (const int count : {1, 3, 18, 30, 60}) {
    int placed_beside = 0;
    for (int seed = 0; seed < 60; ++seed) {
      SCOPED_TRACE(testing::Message() << count << " marks, seed " << seed);
      std::mt19937 random(seed);
      const Box area{60, 80, 860, 80 + std::max(460.0, count * kLabelHeight)};
      const std::vector<Mark> marks = RandomMarks(count, (seed % 3) / 2.0, area, random);
      if (const auto labels = PlaceBeside(marks, area, {})) {
        CheckLabels(*labels, marks, area);
        ++placed_beside;
      }
      CheckLabels(PlaceInColumn(marks, area), marks, {area.right, area.top, 1e4, area.bottom});
    }
    EXPECT_GE(placed_beside, count <= 18 ? 25 : 0) << "the column is only a fallback";
  }
}

TEST(ReportPlot, TheFrontKeepsTiesAndIgnoresMarkedArms) {
  EXPECT_THAT(ParetoFront({{"costly", 8, 0.001},
                           {"beaten", 4.5 - 1e-9, 0.02},
                           {"best", 4.5, 0.01},
                           {"tied", 4.5, 0.01},
                           {"no gain", 5, 0.01},
                           {.name = "cheats", .bits = 2, .kl = 1e-5, .looks_ahead = true},
                           {.name = "unfinished", .bits = 2, .kl = 1e-5, .partial = true},
                           {"cheap", 2.5, 0.5},
                           {"exact", 16, 0}}),
              ElementsAre(7, 2, 3, 0, 8));
}

TEST(ReportPlot, SaysWhatItCannotDraw) {
  const std::string shapes =
      FrontPlot({{"exact", 16, 0}, {"lone", 4, 0.1}, {"vague", 3, 0.2, Interval{0, 0.4}}}, {})
          .shapes;
  EXPECT_THAT(shapes, HasSubstr("a KL of 0: exact (16 bits)<"));
  EXPECT_THAT(shapes, HasSubstr("unknown, not zero: lone<"));
  EXPECT_THAT(shapes, HasSubstr("runs off the axis: vague<"));
  EXPECT_THAT(shapes, Not(testing::ContainsRegex("[\" ,-](nan|inf)")));
}

TEST(ReportPlot, CutsAnIntervalThatWouldFlattenTheOthers) {
  const auto draw = [](double high) {
    return FrontPlot({{"vague", 3, 0.2, Interval{0.1, high}}}, {}).shapes;
  };
  EXPECT_THAT(draw(19), Not(HasSubstr("runs off the axis")));
  EXPECT_THAT(draw(2000), HasSubstr("runs off the axis: vague<"));
  EXPECT_THAT(draw(2000), HasSubstr(">10<"));
  EXPECT_THAT(draw(2000), Not(HasSubstr(">100<")));
}

TEST(ReportPlot, EscapesMarkupAndWhatXmlCannotHold) {
  EXPECT_EQ(EscapeMarkup("<a b=\"&'\">\u4e2d\xff\x01\uffff\n"),
            "&#60;a b=&#34;&#38;&#39;&#34;&#62;\u4e2d\ufffd\ufffd\ufffd\n");
}

}  // namespace
}  // namespace kvlab
