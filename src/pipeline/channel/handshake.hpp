#pragma once

#include "engine/fail.hpp"
#include "pipeline/channel/pipe.hpp"

namespace framecast::pipeline {

/// How a channel's ends take a new connection into use. A caller greets, is answered, and confirms: without
/// the last, it may have given up meanwhile.
struct Handshake {
  enum Step : std::uint8_t { kGreeting, kAnswer, kConfirmation };

  std::uint64_t ticket = 0;
  std::uint32_t caller =
      0;  ///< Zero at a listener that has met nobody. After that, it hears only the same again.

  bool say(Pipe& pipe, Step step) const {
    return pipe.send({.kind = Label::Kind::hello, .key = caller, .first = ticket, .second = step});
  }

  /// Reads until a hello of this step shows the ticket, and answers greetings on the way.
  bool hear(Pipe& pipe, Step step) {
    while (const std::optional<ConstBytes> message = pipe.receive()) {
      const std::optional<Label> label = label_of(*message);
      if (!label || label->kind != Label::Kind::hello || label->first != ticket) continue;
      if (step == kConfirmation && caller != 0 && label->key != caller) continue;
      if (label->second == kGreeting) say(pipe, kAnswer);
      if (label->version != Label::kVersion) {
        engine::fail(ErrorCode::conflict, "the peer speaks channel version {} and this end version {}",
                     label->version, Label::kVersion);
      }
      if (label->second != step) continue;
      if (step == kConfirmation) caller = label->key;
      return true;
    }
    return false;
  }
};

}  // namespace framecast::pipeline
