#include "mcast/local/outlet.hpp"

#include "engine/host.hpp"
#include "engine/host_device.hpp"
#include "engine/log.hpp"

namespace framecast::mcast::local {
namespace {

constexpr std::uint64_t kBellTag = std::uint64_t{1} << 32U;
constexpr int kReadsPerCaller = 32;
// How long a jam may last if a subscriber that has been dropped is part of it. Else it has the stall limit.
constexpr Duration kStrandedJam = std::chrono::milliseconds(250);

RosterConfig with_layout(RosterConfig config, const LocalOutlet::Setup& setup) {
  config.layout = whole_frames(setup.frame_bytes, setup.control_bytes);
  return config;
}

// Half of what the shelf does not keep anyway.
std::uint32_t pin_cells_for(const Shelf& shelf) {
  return std::min(Pins::kCells, (shelf.size() - std::max(shelf.history(), shelf.lossy_share())) / 2);
}

engine::Fd listen_for(std::uint64_t epoch) {
  engine::Fd socket = engine::listen_unix(socket_name(epoch), SOCK_SEQPACKET);
  if (!socket) engine::fail(ErrorCode::system, "another process has the socket {}", socket_name(epoch));
  return socket;
}

}  // namespace

LocalOutlet::LocalOutlet(const Setup& setup, RosterConfig config, Dispatcher& dispatcher)
    : setup_(setup),
      dispatcher_(dispatcher),
      roster_(with_layout(config, setup), dispatcher, *this, *this),
      board_(dispatcher.shelf().size(), setup.control_bytes),
      board_memory_{engine::allocate_host(board_.bytes()), {}},
      pin_cells_(pin_cells_for(dispatcher.shelf())),
      listener_(listen_for(config.identity.epoch)),
      unmirrored_(dispatcher.shelf().size()) {
  board_.place(board_memory_.buffer.data());
  const bool mirrored = setup.window_file < 0;
  Board::Head& head = board_.head();
  head.version = kSharedVersion;
  head.features = kSharedFeatures;
  head.gpu = setup.gpu;
  head.stride = mirrored ? SlotArray::stride_for(setup.frame_bytes) : setup.stride;
  head.mirrored = mirrored ? 1 : 0;
  setup.device->home().copy(head.home.data(), head.home.size());
  head.pin_budget = pin_cells_;
  head.spares = mirrored || setup.move_slot ? 1 : 0;
  if (dispatcher.shelf().history() > 0) make_mirror();
  poller_.add(listener_.fd(), kEveryone);
}

// A publisher that nobody on this host calls needs no descriptors for these.
void LocalOutlet::share() try {
  engine::SharedBuffer board = engine::allocate_shared_host(board_.bytes(), engine::Access::read);
  pin_memory_ = engine::allocate_shared_host(Pins::kBytes, engine::Access::write);
  pins_.place(pin_memory_.buffer.data());
  bell_ = std::make_unique<engine::Bell>();
  poller_.add(bell_->fd(), kBellTag);
  copy_bytes(board_memory_.buffer.bytes(), board.buffer.data());
  board_.place(board.buffer.data());
  board_memory_ = std::move(board);
} catch (const Error& error) {
  engine::log_info(error.what());  // The caller is refused at its hello.
}

Path LocalOutlet::path() const {
  const bool mirrored = setup_.window_file < 0;
  return {.transport = Transport::local,
          .copies = mirrored ? 1U : 0U,
          .why = mirrored ? "the window cannot be shared, so subscribers on this host map a copy"
                          : "subscribers on this host map the window"};
}

void LocalOutlet::make_mirror() {
  if (setup_.window_file >= 0 || mirror_) return;
  mirror_ = std::make_unique<Mirror>(*setup_.device, setup_.frame_bytes, dispatcher_.shelf().size());
}

Time LocalOutlet::receive(Time now) {
  for (const std::uint64_t tag : poller_.ready()) {
    if (tag == kBellTag) {
      bell_->silence();
    } else if (tag == kEveryone) {
      accept(now);
    } else {
      listen_to(static_cast<PeerId>(tag), now);
    }
  }
  return kNever;
}

void LocalOutlet::accept(Time now) try {
  engine::Fd socket = listener_.accept();
  if (!socket) return;
  poller_.add(socket.get(), ++last_peer_);
  callers_.emplace(last_peer_, Caller{{std::move(socket), kMostMessageBytes}});
  roster_.on_connect(last_peer_, now);
} catch (const Error& error) {
  engine::log_info(std::string("a subscriber is turned away: ") + error.what());
}

void LocalOutlet::listen_to(PeerId peer, Time now) {
  engine::UnixConnection& connection = callers_.at(peer).connection;
  for (int read = 0; read < kReadsPerCaller; ++read) {
    const std::optional<ConstBytes> message = connection.receive();
    if (!message) break;
    roster_.on_message(peer, decode_message(*message), now);
  }
  if (!connection.fault().empty()) roster_.on_close(peer, connection.fault());
}

bool LocalOutlet::tell(PeerId peer, ConstBytes message) {
  Caller& caller = callers_.at(peer);
  if (!caller.loans || std::exchange(caller.welcomed, true)) return caller.connection.send(message);
  const engine::Fd mailbox = caller.loans->take_file();
  const std::array<int, kFiles> files{mirror_ ? mirror_->file() : setup_.window_file,
                                      board_memory_.file.get(), mailbox.get(), pin_memory_.file.get(),
                                      bell_->fd()};
  return caller.connection.send(message, files);
}

// A subscriber that was seated may hold frames, which only its own hanging up ends.
void LocalOutlet::close(PeerId peer) {
  if (!callers_.at(peer).seated) refused_.push_back(peer);
}

Time LocalOutlet::send(Time now) {
  const bool any = !refused_.empty();
  for (const PeerId peer : std::exchange(refused_, {})) roster_.on_close(peer, "");
  return any ? now : kNever;
}

void LocalOutlet::greet(PeerId id, const Hello& hello) {
  Caller& caller = callers_.at(id);
  std::vector<engine::Fd>& files = caller.connection.files();
  if (files.empty() || !board_memory_.file)
    engine::fail(ErrorCode::exhausted, "the publisher cannot exchange descriptors with it{}",
                 engine::reached_descriptor_limit() != 0 ? ": " + engine::error_text(EMFILE) : "");
  make_mirror();
  std::uint32_t owner = is_lossy(hello.interest.delivery) ? 0 : Pins::kOwners;
  const auto taken = [&](const auto& entry) { return entry.second == owner; };
  while (owner < Pins::kOwners && std::ranges::any_of(pin_owners_, taken)) ++owner;
  caller.loans =
      std::make_shared<Loans>(dispatcher_.shelf().size(), engine::Bell(std::move(files[0])), owner);
  if (owner < Pins::kOwners) pin_owners_[id] = owner;
}

// A subscriber that joins again may be given frames from before it came, and a worker those that others hold.
// The stream waits for these copies, so there are no others.
void LocalOutlet::mirror_for(const Reader& reader) {
  const Shelf& shelf = dispatcher_.shelf();
  for (SlotId slot = 0; mirror_ && slot < shelf.size(); ++slot) {
    const OutFrame& frame = shelf.frame_in(slot);
    const bool due =
        frame.ordinal >= reader.first_ordinal || (reader.group != nullptr && shelf.holds(slot) > 0);
    if (!unmirrored_[slot] || frame.ordinal == kNoSequence || !due) continue;
    mirror_->copy_now(frame);
    unmirrored_[slot] = false;
  }
}

void LocalOutlet::seat(PeerId id, Reader& reader, Start& start, Time /*now*/) {
  Caller& caller = callers_.at(id);
  caller.seated = true;
  if (moved_) caller.loans->move(dispatcher_.shelf(), *moved_);
  mirror_for(reader);
  seats_.emplace(id, Seat{caller.loans, &reader, is_lossy(reader.interest.delivery)});
  pinners_ += seats_.at(id).pins ? 1U : 0U;
  start.turn = is_lossy(reader.interest.delivery) ? reader.first_ordinal : 0;
}

Carrier::Standing LocalOutlet::standing(PeerId id) const {
  const Seat& seat = seats_.at(id);
  const Reader& reader = *seat.reader;
  if (is_lossy(reader.interest.delivery))
    return {.turn = posted_, .ordinal = posted_, .self_sufficient = true};
  const Loans& loans = *seat.loans;
  const std::uint64_t taken = loans.taken();
  return {.turn = loans.offered(),
          .ordinal = Dispatcher::passed(reader),
          .secured = Dispatcher::passed(reader),
          .progress = taken + loans.returned(),
          .lag = loans.outstanding(),
          .has_all = loans.outstanding() == 0,
          .awaited = taken < loans.offered() && dispatcher_.shelf().free() <= pins_.used(),
          .self_sufficient = true};
}

void LocalOutlet::unseat(PeerId id) {
  Seat& seat = seats_.at(id);
  seat.loans->reap(dispatcher_.shelf(), std::exchange(seat.reader, nullptr));
  seat.loans->withdraw(dispatcher_.shelf());
}

void LocalOutlet::forget(PeerId id) {
  if (const auto seat = seats_.extract(id); !seat.empty()) {
    seat.mapped().loans->end_all(dispatcher_.shelf());
    pinners_ -= seat.mapped().pins ? 1U : 0U;
  }
  if (const auto owner = pin_owners_.extract(id); !owner.empty()) {
    for (std::uint32_t cell = 0; cell < Pins::kCells; ++cell) pins_.unpin(cell, owner.mapped());
  }
  poller_.remove(callers_.at(id).connection.fd());
  callers_.erase(id);
}

Time LocalOutlet::exchange(Time now) {
  if (!board_memory_.file && !callers_.empty()) share();
  pump(now);
  const Time roster_due = roster_.exchange(now);
  const Time deadline = std::min(roster_due, watch_for_jam(now));
  std::uint32_t stranded = 0;  // Held by subscribers that no longer hold the publisher back.
  for (const auto& [id, seat] : seats_) stranded += seat.reader == nullptr ? seat.loans->outstanding() : 0;
  dispatcher_.shelf().set_stranded(stranded);
  board_.head().stranded = stranded;
  board_.head().pin_budget = pin_cells_ - std::min(pin_cells_, stranded);
  ++board_.head().beats;
  return seats_.empty() ? deadline : std::min(deadline, now + kIdleHeartbeat);
}

// Subscribers that hang can hold the whole window between them, though each holds only part. A frame may not
// change while it is held, so one slot then moves to the spare place, where frames are copied and never lent.
Time LocalOutlet::watch_for_jam(Time now) {
  Shelf& shelf = dispatcher_.shelf();
  bool jammed = !moved_ && board_.head().spares != 0 && shelf.free() <= pin_cells_ && !seats_.empty();
  std::size_t held = shelf.kept();
  bool stranded = false;
  for (auto seat = seats_.begin(); jammed && seat != seats_.end(); ++seat) {
    const Loans& loans = *seat->second.loans;
    held += loans.outstanding();
    stranded = stranded || (seat->second.reader == nullptr && loans.outstanding() > 0);
    // One that has offers to take will either go on, or be found to have stalled.
    jammed = seat->second.reader == nullptr || loans.taken() == loans.offered();
  }
  const std::uint32_t pinned = jammed && pinners_ > 0 ? pins_.used() : 0;
  jammed = jammed && shelf.free() <= pinned && held + pinned >= shelf.size();
  jammed_since_ = jammed ? std::min(jammed_since_, now) : kNever;
  const Time due = deadline_after(jammed_since_, stranded ? kStrandedJam : dispatcher_.config().stall_limit);
  if (now < due) return due;

  jammed_since_ = kNever;
  const std::optional<SlotId> slot = slot_to_move();
  if (!slot || !retire(*slot)) return kNever;
  shelf.empty(*slot);
  moved_ = slot;
  board_.head().moved = *slot + 1;
  mirror_ ? mirror_->move(*slot) : setup_.move_slot(*slot);
  for (auto& [id, seat] : seats_) seat.loans->move(shelf, *slot);
  return now;
}

// One that only subscribers on this host hold, unless some slot will come back without them.
std::optional<SlotId> LocalOutlet::slot_to_move() const {
  const Shelf& shelf = dispatcher_.shelf();
  std::optional<SlotId> found;
  for (SlotId slot = 0; slot < shelf.size(); ++slot) {
    std::uint32_t loans = 0;
    for (const auto& [id, seat] : seats_) loans += seat.loans->holds(slot);
    const std::uint64_t ordinal = shelf.frame_in(slot).ordinal;
    const bool kept = ordinal != kNoSequence && shelf.head() - ordinal <= shelf.kept();
    if (pins_.pinned(slot, pin_cells_) || kept) continue;
    if (loans == 0) return std::nullopt;
    if (loans == shelf.holds(slot)) found = slot;
  }
  return found;
}

bool LocalOutlet::prepare(const OutFrame& frame) {
  if (setup_.window_file >= 0) return true;
  const bool wanted = copying_ || !seats_.empty() || dispatcher_.shelf().history() > 0;
  unmirrored_[frame.slot] = !wanted;
  copying_ = wanted && !mirror_->copy(frame);
  return !copying_;
}

bool LocalOutlet::post_new_frames() {
  const Shelf& shelf = dispatcher_.shelf();
  Board::Head& head = board_.head();
  head.next_sequence.store(dispatcher_.next_sequence(), std::memory_order_relaxed);
  if (posted_ == shelf.head()) return false;
  for (; posted_ < shelf.head(); ++posted_) {
    const OutFrame& frame = *shelf.find(posted_);
    Board::Card& card = board_.card(frame.slot);
    card.published_ns = frame.published_at.time_since_epoch().count();
    card.facts = Facts::of(frame.info);
    copy_bytes(frame.info.control, board_.control(frame.slot));
    card.stamp.store(posted_ + 1, std::memory_order_release);
    board_.slot_of(posted_).store(frame.slot, std::memory_order_release);
  }
  head.ordinals.store(posted_, std::memory_order_release);
  return true;
}

// Offers go first, and to all before any is woken: the rest only reads memory that other cores have written.
void LocalOutlet::pump(Time now) {
  const auto offer_to_all = [&](bool posted) {
    bool news = posted;
    for (auto& [id, seat] : seats_) {
      if (seat.reader != nullptr && !is_lossy(seat.reader->interest.delivery))
        news = seat.loans->offer(*seat.reader, now) || news;
    }
    if (!news) return;
    __sync_synchronize();  // A subscriber says that it dozes, and then looks for frames.
    for (auto& [id, seat] : seats_) {
      if (seat.reader != nullptr)
        seat.loans->wake_subscriber(posted && is_lossy(seat.reader->interest.delivery));
    }
  };
  offer_to_all(post_new_frames());
  bool workers = false;
  for (auto& [id, seat] : seats_) {
    // A worker's verdict may be all that another worker is waiting for.
    const bool worker = seat.reader != nullptr && seat.reader->group != nullptr;
    workers = workers || worker;
    seat.loans->set_dozing(dozing_ || worker || dispatcher_.ending());
    seat.loans->reap(dispatcher_.shelf(), seat.reader);
  }
  if (workers) offer_to_all(false);
}

// A lossy subscriber pins a slot and then reads its stamp. Here it is the other way round, so one of the two
// sees the other.
bool LocalOutlet::retire(SlotId slot) {
  std::atomic<std::uint64_t>& stamp = board_.card(slot).stamp;
  if (pinners_ == 0) {
    stamp.store(0, std::memory_order_relaxed);
    return true;
  }
  if (pins_.pinned(slot, pin_cells_)) return false;
  stamp = 0;
  return !pins_.pinned(slot, pin_cells_);
}

}  // namespace framecast::mcast::local
