#pragma once

#include <string>

// These locks allow only one worker on each GPU. A lock is a socket bound to a name in Linux's
// abstract namespace, so it works across users, survives an exec, and ends with its process.
namespace kvlab {

bool HoldsCard(const std::string& card_id);

// Takes the card's lock. Returns false if another process holds it.
bool LockCard(const std::string& card_id);

void UnlockCard(const std::string& card_id);

}  // namespace kvlab
