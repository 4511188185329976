#pragma once

#include <memory>

#include "engine/fd.hpp"

namespace framecast::engine {

/// Takes callers from a listening socket of any family. Never blocks.
class Acceptor {
 public:
  explicit Acceptor(Fd listener);

  [[nodiscard]] const Fd& socket() const { return listener_; }
  [[nodiscard]] int fd() const { return listener_.get(); }

  /// Gives no descriptor if nobody calls, or if the process has none left. That caller is turned away.
  Fd accept();

 private:
  struct Spare;

  Fd listener_;
  std::shared_ptr<Spare> spare_;
};

}  // namespace framecast::engine
