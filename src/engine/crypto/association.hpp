#pragma once

#include "engine/crypto/sealer.hpp"

namespace framecast::engine {

/// The security association of one reliable connection. Each end first sends an *opening* in the clear, which
/// ends in random bytes. All keys depend on both openings, so nothing can be replayed from another
/// connection. It does no I/O.
class Association : Immovable {
 public:
  static constexpr std::size_t kSaltBytes = 16;
  static constexpr std::size_t kMaxOpeningBytes = 256;

  struct Terms {
    std::shared_ptr<Keyring> keys{};  ///< With none, the connection is in the clear and has no association.
    bool listens = false;             ///< True at just one of the ends.
    std::string note{};               ///< Starts this end's opening.
  };

  /// Null if the terms have no keys.
  static std::unique_ptr<Association> make(const Terms& terms) {
    return terms.keys ? std::make_unique<Association>(terms) : nullptr;
  }
  explicit Association(const Terms& terms)
      : keys_(terms.keys), listens_(terms.listens), own_(terms.note + random_text(kSaltBytes)) {}

  [[nodiscard]] ConstBytes opening() const { return std::as_bytes(std::span(own_)); }
  /// Returns false if it cannot be one.
  bool on_opening(ConstBytes opening);
  /// Whether it has the peer's opening.
  [[nodiscard]] bool open() const { return messages_ != nullptr; }
  /// Whether a message has shown that the peer has the key, and both openings are as they were sent.
  [[nodiscard]] bool proven() const { return proven_; }

  /// Keeps one message until it is open. Returns false if it has one.
  bool hold(ConstBytes head, ConstBytes body = {});
  [[nodiscard]] std::size_t held_bytes() const { return held_.size(); }
  std::vector<std::byte> take_held() { return std::exchange(held_, {}); }

  // These need it to be open.

  /// Writes the two parts and their seal.
  void seal(ConstBytes head, ConstBytes body, std::byte* to);
  /// In place. The message then lies before its last `kSealBytes`. Unless it `may_skip`, it must be the next.
  Unsealed unseal(Bytes sealed, bool may_skip = false);

  /// For a flow beside the connection, such as datagrams: the contexts of what this end sends, and gets.
  [[nodiscard]] std::string context(std::string_view flow, bool outward) const;
  [[nodiscard]] const std::shared_ptr<Keyring>& keys() const { return keys_; }
  [[nodiscard]] std::string_view peers_note() const {
    return std::string_view(peers_).substr(0, peers_.size() - kSaltBytes);
  }

 private:
  struct Messages {
    explicit Messages(const Association& owner)
        : out(owner.keys_, owner.context("messages", true)),
          in(owner.keys_, owner.context("messages", false)) {}

    Sealer out;
    Unsealer in;
  };

  std::shared_ptr<Keyring> keys_;
  bool listens_;
  std::string own_;
  std::string peers_;
  std::unique_ptr<Messages> messages_;
  std::uint64_t expected_ = 0;
  std::vector<std::byte> held_;
  bool proven_ = false;
};

/// Why a connection ends at a message that is not good.
std::string_view to_string(Unsealed verdict);

}  // namespace framecast::engine
