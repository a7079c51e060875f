#pragma once

// The table of grids: ROW(name in experiment files, class in worker/quant/grids/, side bits of a
// group). A dictionary's index is counted apart, since its width is a setting.
#define KVLAB_GRIDS(ROW)               \
  ROW("signed", SignedGrid, 16)        \
  ROW("zero_point", ZeroPointGrid, 32) \
  ROW("dictionary", DictionaryGrid, 0)
