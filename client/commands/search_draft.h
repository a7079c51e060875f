#pragma once

#include "client/commands/commands.h"

// The experiment that a search starts from, and that its file repeats.
namespace kvlab {

// It is a file, a built-in or a stored experiment, with its overrides. The texts, scripts and
// tables of a stored one are written to a folder beside the search's file, so that this can name
// them. With none, it is --model on the built-in text, with one span until SpreadSpans().
Draft ReadSearchDraft(const Options& options);

// Whether nothing has said where the spans end.
bool LacksEnds(const Options& options);

// Spreads a few spans over a text, and leaves room between them for those that choose.
void SpreadSpans(int64_t text_tokens, Spans& spans);

}  // namespace kvlab
