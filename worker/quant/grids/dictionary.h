#pragma once

#include "worker/quant/grids/signed.h"

namespace kvlab {

// The index of the scale that codes `group` with the least squared error, the first on a tie.
KVLAB_HD inline int BestDictionaryEntry(const Group& group, const GridSettings& settings) {
  int best = 0;
  float least = INFINITY;
  for (int entry = 0; entry < settings.dictionary_size; ++entry) {
    const SignedGrid grid(settings.dictionary[entry], settings.bits);
    float error = 0;
    for (int i = 0; i < group.size(); ++i) {
      const float miss = grid.RoundTrip(group[i]) - group[i];
      error += miss * miss;
    }
    if (error < least) {
      least = error;
      best = entry;
    }
  }
  return best;
}

// The signed grid with a scale from a fitted dictionary, so that a group stores only an index.
class DictionaryGrid : public SignedGrid {
 public:
  KVLAB_HD DictionaryGrid(const Group& group, const GridSettings& settings)
      : SignedGrid(settings.dictionary[BestDictionaryEntry(group, settings)], settings.bits) {}
};

}  // namespace kvlab
