#include "client/search/cards.h"

#include <sstream>
#include <utility>

#include "common/base/error.h"
#include "common/base/spelling.h"

namespace kvlab {

int CapabilityOf(const std::string& card) {
  // Each has the words by which its cards are known.
  constexpr std::pair<int, const char*> kCapabilities[] = {
      {89, "8.9 ada 4050 4060 4070 4080 4090 l4 l40 l40s"},
      {80, "8.0 a30 a100 a800"},
      {86, "8.6 3050 3060 3070 3080 3090 a10 a10g a40 a2000 a4000 a4500 a5000 a6000"},
      {90, "9.0 h20 h100 h200 h800 gh200"},
      {100, "10.0 b100 b200 gb200"},
      {103, "10.3 b300 gb300"},
      {120, "12.0 5050 5060 5070 5080 5090"}};
  std::string spaced = " " + LowerAscii(card) + " ";
  for (const std::string_view filler : {"rtx", "ti ", "-", "_"}) {
    for (size_t at = 0; (at = spaced.find(filler)) != std::string::npos;)
      spaced.replace(at, filler.size(), " ");
  }
  for (const auto& [capability, names] : kCapabilities) {
    std::istringstream words(names);
    for (std::string word; words >> word;) {
      if (spaced.find(" " + word + " ") != std::string::npos) return capability;
    }
  }
  Refuse(
      "--card is {}; allowed: an NVIDIA card's name such as \"RTX 4090\" or H100, or its compute "
      "capability: 8.0, 8.6, 8.9, 9.0, 10.0, 10.3 or 12.0",
      Quoted(card));
}

}  // namespace kvlab
