#pragma once

// The steps that `pub` and `replay` share.

#include <functional>

#include "cli/commands.hpp"

namespace framecast::cli {

Publisher open_publisher(const Client& client, const std::string& stream, const Description& description,
                         const SendArguments& arguments);

/// Waits for those that the arguments name, or for a signal. Throws at the timeout.
void await_subscribers(Publisher& publisher, const SendArguments& arguments);

/// Waits for as long as it takes. Gives nothing after a signal.
std::optional<Slot> await_slot(Publisher& publisher);

/// Runs `send`, and then finishes and closes the publishers, which it may add to. If it throws, they are told
/// why first.
void send_and_finish(std::map<std::string, Publisher>& publishers, const std::function<void()>& send);

}  // namespace framecast::cli
