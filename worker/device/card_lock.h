#pragma once

#include <string>

// One worker per GPU. A card's lock is a name in Linux's abstract socket namespace: every user
// shares it, it leaves no file, and it ends with its process. It outlasts an exec.
namespace kvlab {

// Whether this process holds the card's lock, perhaps from before an exec.
bool HoldsCard(const std::string& card_id);

// Takes the card's lock. Returns false if another process holds it.
bool LockCard(const std::string& card_id);

void UnlockCard(const std::string& card_id);

}  // namespace kvlab
