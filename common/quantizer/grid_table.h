#pragma once

// Each row gives a grid's name in experiment files, its class in engine/quant/grids/, and then the
// rest of its GridInfo (see grids.h). The first number is the bits that a group stores beside its
// codes. It is 0 for the dictionary grid, where the setting `dictionary_bits` gives those bits.
#define KVLAB_GRIDS(ROW)                                                       \
  ROW("signed", SignedGrid, 16, GroupScale::kStep)                             \
  ROW("zero_point", ZeroPointGrid, 32, GroupScale::kRange)                     \
  ROW("dictionary", DictionaryGrid, 0, GroupScale::kStep)                      \
  ROW("lloyd_max", LloydMaxGrid, 16, GroupScale::kNorm, 0, 0, Levels::kNormal) \
  ROW("kmeans", KmeansGrid, 32, GroupScale::kRange, 0, 0, Levels::kFitted)     \
  ROW("q8_0", GgmlSymmetricGrid, 16, GroupScale::kStep, 8, 32)                 \
  ROW("q5_1", GgmlZeroPointGrid, 32, GroupScale::kRange, 5, 32)                \
  ROW("q5_0", GgmlSignedGrid, 16, GroupScale::kStep, 5, 32)                    \
  ROW("q4_1", GgmlZeroPointGrid, 32, GroupScale::kRange, 4, 32)                \
  ROW("q4_0", GgmlSignedGrid, 16, GroupScale::kStep, 4, 32)                    \
  ROW("iq4_nl", Iq4NlGrid, 16, GroupScale::kStep, 4, 32)                       \
  ROW("fp8", Fp8Grid, 0, GroupScale::kNotFp16, 8, 32)                          \
  ROW("fp8_scaled", ScaledFp8Grid, 0, GroupScale::kNotFp16, 8, 32)             \
  ROW("mxfp4", Mxfp4Grid, 8, GroupScale::kNotFp16, 4, 32)                      \
  ROW("nvfp4", Nvfp4Grid, 8, GroupScale::kNotFp16, 4, 16)                      \
  ROW("clipped_96", ClippedGrid<96>, 32, GroupScale::kRange, 2)                \
  ROW("clipped_92", ClippedGrid<92>, 32, GroupScale::kRange, 2)
