#pragma once

#include "engine/fd.hpp"
#include "engine/net/interface.hpp"

/// With two cards on one subnet, Linux sends by the first whatever the source address is, and answers ARP for
/// either address on both. These keep TCP on the card that was named. Elsewhere they do nothing.
namespace framecast::engine {

/// Whether its `rp_filter` drops IPv4 packets from a peer whose route is by another card.
bool filters_strictly(const Interface& card);

/// Makes the peer send to this card, if the host has yet to ask for the peer's address there.
void attract(const Interface& card, Address peer);

/// Makes an accepted connection send by this card. A socket that is bound to a card hears no other, so one
/// whose peer called by another is left as it is, with a warning.
void keep_to(const Interface& card, const Fd& socket, Address peer);

}  // namespace framecast::engine
