#include "engine/verbs/connection.hpp"

#include <algorithm>

#include "engine/host_device.hpp"

namespace framecast::engine::verbs {
namespace {

// Twice as many receives as the peer may have sends, so that it is seldom told to wait.
constexpr std::size_t kSends = 64;
constexpr std::size_t kReceives = 2 * kSends;
constexpr std::size_t kReads = 256;

constexpr int kResolveLimitMs = 2000;
constexpr int kReadDepth = 16;               // mlx5's limit. It holds further READs in the send queue.
constexpr std::uint8_t kAckTimeout = 15;     // 134 ms an attempt; librdmacm's own choice is 2.1 s.
constexpr std::uint8_t kNotReadyDelay = 12;  // 0.64 ms; librdmacm's own choice is 655 ms.
constexpr std::uint8_t kMaxRetries = 7;      // For a receiver that is not ready, this means no limit.

// "Invalid service id". A live peer rejects for other reasons, as while its link is coming up.
constexpr int kNoListener = 8;

void shorten_ack_timeout(rdma_cm_id* id) {
  std::uint8_t timeout = kAckTimeout;
  rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, sizeof timeout);
}

// On RoCE the caller's MTU alone becomes the connection's. It would work until the first large READ or send.
void check_path_mtu(const Port& port, const rdma_route& route) {
  if (port.is_infiniband() || route.num_paths == 0) return;
  if (const std::size_t mtu = std::size_t{128} << route.path_rec->mtu; mtu > port.mtu()) {
    fail(ErrorCode::conflict, "its RDMA MTU is {}, and that of {} only {}; give both hosts one MTU", mtu,
         port.name(), port.mtu());
  }
}

}  // namespace

CmId listen(Port& port, CmChannel& channel) {
  CmId id = channel.bind(RDMA_PS_TCP, port.address());
  check(rdma_listen(id.get(), SOMAXCONN), "listen for RDMA connections");
  return id;
}

Address listening_address(const Port& port, rdma_cm_id& listener) {
  return {port.address().ip, ntohs(rdma_get_src_port(&listener))};
}

std::unique_ptr<Connection> Connection::connect(Port& port, CmChannel& channel, Address remote,
                                                const Terms& terms) {
  auto connection = std::make_unique<Connection>(port, channel.make_id(RDMA_PS_TCP), terms);
  // The route is chosen for it, and the other end follows.
  if (std::uint8_t traffic_class = port.marking().traffic_class; traffic_class != 0) {
    rdma_set_option(connection->id_.get(), RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &traffic_class,
                    sizeof traffic_class);
  }
  NativeAddress from = port.address().native();
  NativeAddress to = remote.native();
  if (rdma_resolve_addr(connection->id_.get(), from.get(), to.get(), kResolveLimitMs) != 0) {
    connection->end(error_text());
  }
  return connection;
}

std::unique_ptr<Connection> Connection::accept(Port& port, const CmEvent& request, const Terms& terms) {
  CmId id(request.id);  // Destroying it rejects the request.
  if (request.ticket != terms.ticket) fail(ErrorCode::denied, "it has no ticket");
  check_path_mtu(port, id->route);
  auto connection = std::make_unique<Connection>(port, std::move(id), terms);
  connection->prepare();
  rdma_conn_param parameters = connection->parameters();
  // These stand for what the caller asked, within this card's limits.
  parameters.responder_resources = RDMA_MAX_RESP_RES;
  parameters.initiator_depth = RDMA_MAX_INIT_DEPTH;
  check(rdma_accept(connection->id_.get(), &parameters), "accept an RDMA connection");
  return connection;
}

Connection::Connection(Port& port, CmId id, const Terms& terms)
    : port_(port),
      id_(std::move(id)),
      terms_(terms),
      association_(Association::make(terms.sealing)),
      buffers_(allocate_host((kReceives + kSends) * terms_.message_bytes)),
      region_(port.register_host(buffers_.bytes(), IBV_ACCESS_LOCAL_WRITE)),
      completions_(port, kReceives + kSends + kReads) {}

Connection::~Connection() {
  if (queue_pair_) rdma_disconnect(id_.get());
}

void Connection::prepare() {
  shorten_ack_timeout(id_.get());
  ibv_qp_cap capacity{kSends + kReads, kReceives, 1, 1, kInlineBytes};
  queue_pair_ = make_queue_pair(*id_, port_.domain(), IBV_QPT_RC, completions_.get(), capacity);
  inline_bytes_ = capacity.max_inline_data;
  for (std::size_t index = 0; index < kReceives; ++index) post_receive(index);
}

rdma_conn_param Connection::parameters() const {
  const ibv_device_attr& limits = port_.limits();
  rdma_conn_param parameters{};
  parameters.responder_resources = static_cast<std::uint8_t>(std::min(kReadDepth, limits.max_qp_rd_atom));
  parameters.initiator_depth = static_cast<std::uint8_t>(std::min(kReadDepth, limits.max_qp_init_rd_atom));
  // Soft-RoCE takes the largest count to mean no limit here too. Then a subscriber would never learn that its
  // peer's queue pair has gone. A channel has heartbeats of its own.
  parameters.retry_count = terms_.readers == Readers::caller ? kMaxRetries - 1 : kMaxRetries;
  parameters.rnr_retry_count = kMaxRetries;
  return parameters;
}

void Connection::on_event(const CmEvent& event) {
  switch (event.type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
      if (rdma_resolve_route(id_.get(), kResolveLimitMs) != 0) end(error_text());
      break;
    case RDMA_CM_EVENT_ROUTE_RESOLVED: {
      prepare();
      rdma_conn_param request = parameters();
      if (terms_.readers == Readers::caller) request.responder_resources = 0;
      request.private_data = &terms_.ticket;
      request.private_data_len = sizeof terms_.ticket;
      if (rdma_connect(id_.get(), &request) != 0) end(error_text());
      break;
    }
    case RDMA_CM_EVENT_ESTABLISHED: {
      ibv_qp_attr attributes{};
      attributes.qp_state = IBV_QPS_RTS;
      attributes.min_rnr_timer = kNotReadyDelay;
      ibv_modify_qp(id_->qp, &attributes, IBV_QP_STATE | IBV_QP_MIN_RNR_TIMER);
      established_ = true;
      if (association_ && !terms_.sealing.listens) send_clear(association_->opening());
      break;
    }
    case RDMA_CM_EVENT_ADDR_CHANGE: break;
    case RDMA_CM_EVENT_DEVICE_REMOVAL:
      cut_off_ = cut_off_ || fault_.empty();
      end("the RDMA card was removed");
      break;
    default:
      refused_ = refused_ || (event.type == RDMA_CM_EVENT_REJECTED &&
                              (event.status == kNoListener || event.status == -ECONNREFUSED));
      end(event.text());
  }
}

void Connection::check_completions() {
  if (!completions_.failed() || !fault_.empty()) return;
  cut_off_ = true;
  end("its completion queue failed");
}

void Connection::end(std::string why) {
  if (fault_.empty()) fault_ = std::move(why);
}

ibv_sge Connection::buffer(std::size_t index, std::size_t bytes) const {
  return gather(buffers_.data() + index * terms_.message_bytes, bytes, region_->lkey);
}

void Connection::post_receive(std::size_t index) {
  ibv_sge room = buffer(index, terms_.message_bytes);
  ibv_recv_wr request{index, nullptr, &room, 1};
  ibv_recv_wr* refused = nullptr;
  if (const int error = ibv_post_recv(id_->qp, &request, &refused); error != 0) end(error_text(error));
}

bool Connection::post(ibv_send_wr& request) {
  request.num_sge = 1;
  request.send_flags |= IBV_SEND_SIGNALED;
  ibv_send_wr* refused = nullptr;
  if (const int error = ibv_post_send(id_->qp, &request, &refused); error != 0) end(error_text(error));
  return fault_.empty();
}

Bytes Connection::room() {
  if (!fault_.empty() || sends_posted_ - sends_done_ == kSends) return {};
  return buffers_.bytes().subspan((kReceives + sends_posted_ % kSends) * terms_.message_bytes,
                                  terms_.message_bytes);
}

bool Connection::send(ConstBytes message) {
  if (!association_) return send_clear(message);
  if (room().empty()) return false;
  if (!association_->open()) return association_->hold(message);
  association_->seal(message, {}, room().data());
  return send_room(message.size() + kSealBytes);
}

// The side that accepts may not send before it has heard the other, so it answers the opening.
std::optional<ConstBytes> Connection::unseal(Bytes message) {
  if (!association_->open() && association_->on_opening(message)) {
    if (terms_.sealing.listens) send_clear(association_->opening());
    if (const std::vector<std::byte> held = association_->take_held(); !held.empty()) send(held);
    return std::nullopt;
  }
  const Unsealed verdict = association_->open() ? association_->unseal(message) : Unsealed::forged;
  if (verdict == Unsealed::good) return message.first(message.size() - kSealBytes);
  cut_off_ = cut_off_ || fault_.empty();
  end(std::string(to_string(verdict)));
  return std::nullopt;
}

bool Connection::send_clear(ConstBytes message) {
  if (room().empty()) return false;
  copy_bytes(message, room().data());
  return send_room(message.size());
}

bool Connection::send_room(std::size_t bytes) {
  ibv_sge from = buffer(kReceives + sends_posted_++ % kSends, bytes);
  ibv_send_wr request{};
  request.sg_list = &from;
  request.opcode = IBV_WR_SEND;
  if (bytes <= inline_bytes_) request.send_flags = IBV_SEND_INLINE;
  return post(request);
}

bool Connection::read(ibv_sge to, std::uint64_t address, std::uint32_t key, std::uint64_t tag) {
  if (!fault_.empty() || reads_ == kReads) return false;
  ++reads_;
  ibv_send_wr request{};
  request.wr_id = tag;
  request.sg_list = &to;
  request.opcode = IBV_WR_RDMA_READ;
  request.wr.rdma = {address, key};
  return post(request);
}

std::optional<Connection::Arrival> Connection::next() {
  for (;;) {
    if (lent_ && fault_.empty()) post_receive(*lent_);
    lent_.reset();
    if (polled_.empty()) polled_ = completions_.poll();
    if (polled_.empty()) {
      check_completions();
      return std::nullopt;
    }
    const ibv_wc& completion = polled_.front();
    polled_ = polled_.subspan(1);
    if (completion.status != IBV_WC_SUCCESS) {
      // On iWARP an orderly close flushes the receives, before its event comes.
      cut_off_ =
          cut_off_ || (fault_.empty() && (!port_.is_iwarp() || completion.status != IBV_WC_WR_FLUSH_ERR));
      end(ibv_wc_status_str(completion.status));
    } else if (completion.opcode == IBV_WC_RECV) {
      lent_ = completion.wr_id;
      const Bytes bytes =
          buffers_.bytes().subspan(completion.wr_id * terms_.message_bytes, completion.byte_len);
      if (!association_) return Arrival{bytes};
      if (const std::optional<ConstBytes> message = unseal(bytes)) return Arrival{message};
    } else if (completion.opcode == IBV_WC_RDMA_READ) {
      --reads_;
      return Arrival{std::nullopt, completion.wr_id};
    } else {
      ++sends_done_;
    }
  }
}

Destination Connection::route_to(std::uint32_t queue_pair) {
  ibv_qp_attr attributes{};
  ibv_qp_init_attr unused{};
  AddressHandle handle;
  if (ibv_query_qp(id_->qp, &attributes, IBV_QP_AV, &unused) == 0) {
    attributes.ah_attr.port_num = id_->port_num;
    // On RoCE, mlx5 does not report a connection's priority.
    if (!port_.is_infiniband() && port_.marking().service_level != 0)
      attributes.ah_attr.sl = port_.marking().service_level;
    handle.reset(ibv_create_ah(port_.domain(), &attributes.ah_attr));
  }
  if (!handle) end("cannot address the peer's UD queue pair: " + error_text());
  return {std::move(handle), queue_pair};
}

}  // namespace framecast::engine::verbs
