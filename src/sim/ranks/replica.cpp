#include "sim/ranks/replica.h"

#include <limits>
#include <mutex>
#include <optional>
#include <string_view>
#include <type_traits>

#include "sim/check/report.h"

namespace tileweave::sim {
namespace {

using News = CommonMemory::News;
using PortableAddress = CommonMemory::PortableAddress;

/// An entry of the journal is a sequence of these, each followed by its fields.
enum class Record : uint8_t { Progress, Work, Site, Use, Flag, Topic };

}  // namespace

// All processes run this very code, so values are written as they lie in memory.
class Replica::Writer {
 public:
  template <class... Fields>
  void put(const Fields&... fields) {
    static_assert((std::is_trivially_copyable_v<Fields> && ...));
    (bytes_.append(reinterpret_cast<const char*>(&fields), sizeof fields), ...);
  }

  template <class Sequence>
  void put_sequence(const Sequence& items) {
    put(items.size());
    for (const auto& item : items) put(item);
  }

  /// Only what it knows beyond `before`: a flag that many blocks add to would otherwise cost quadratic time.
  void put_knowledge(const Knowledge& knowledge, const Knowledge& before = nullptr) {
    for_each_advance(knowledge, before, [&](uint32_t cluster, const Times& times) {
      put(true, cluster);
      put_sequence(times);
    });
    put(false);
  }

  std::string_view bytes() const { return bytes_; }

 private:
  std::string bytes_;
};

class Replica::Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  bool is_done() const { return rest_.empty(); }

  template <class Field>
  Field get() {
    Field field{};
    rest_.remove_prefix(rest_.copy(reinterpret_cast<char*>(&field), sizeof field));
    return field;
  }

  template <class Sequence>
  Sequence get_sequence() {
    Sequence items;
    items.resize(get<size_t>());
    for (auto& item : items) item = get<typename Sequence::value_type>();
    return items;
  }

  Knowledge get_knowledge() {
    Knowledge knowledge;
    while (get<bool>()) {
      const auto cluster = get<uint32_t>();
      knowledge = merged(knowledge, knowledge_of(cluster, get_sequence<Times>()));
    }
    return knowledge;
  }

 private:
  std::string_view rest_;
};

bool Replica::take_turn(const std::function<bool()>& action) {
  const std::scoped_lock turn(journal_);
  bool others_got_further = false, got_further = false;
  while (const std::optional<std::string> entry = journal_.next()) others_got_further |= replay(Reader(*entry));
  if (shares_history_) common_.news.emplace();
  try {
    got_further = action();
  } catch (...) {
    // The others can see the flags that were set before the failure, and would take what follows them for a race.
    publish(false);
    throw;
  }
  publish(got_further);
  return got_further || others_got_further;
}

void Replica::publish(bool got_further) {
  const News news = std::exchange(common_.news, std::nullopt).value_or(News{});
  Writer entry;
  if (got_further) entry.put(Record::Progress);
  if (!news.begun.empty()) {
    sites_.clear();
    poll_times_.clear();
  }
  for (const News::Work& work : news.begun) write_work(entry, work);
  for (const News::Use& use : news.uses) {
    if (!is_repeated_poll(use)) write_use(entry, use);
  }
  for (const auto& [flag, before] : news.flags) {
    const std::optional<PortableAddress> address = common_.to_portable(flag);
    if (!address) continue;
    entry.put(Record::Flag, *address);
    entry.put_knowledge(common_.released_within(flag, 1), before);
  }
  for (const auto& [topic, before] : news.topics) {
    entry.put(Record::Topic);
    entry.put_sequence(topic);
    entry.put_knowledge(common_.released_under(topic), before);
  }
  if (!entry.bytes().empty()) journal_.append(entry.bytes());
}

bool Replica::replay(Reader entry) {
  bool got_further = false;
  while (!entry.is_done()) {
    switch (entry.get<Record>()) {
      case Record::Progress: got_further = true; break;
      case Record::Work: replay_work(entry); break;
      case Record::Site: replay_site(entry); break;
      case Record::Use: replay_use(entry); break;
      case Record::Flag: replay_flag(entry); break;
      case Record::Topic: {
        const auto topic = entry.get_sequence<std::string>();
        common_.release_under(topic, entry.get_knowledge());
        break;
      }
    }
  }
  return got_further;
}

CommonMemory::Author& Replica::author_of(uint32_t cluster) const {
  return common_.authors.at(common_.timeline.entry_of(cluster).first_cluster);
}

void Replica::write_work(Writer& entry, const News::Work& work) const {
  const CommonMemory::Author& author = author_of(work.first_cluster);
  entry.put(Record::Work, work.clusters, common_.timeline.entry_of(work.first_cluster));
  entry.put_knowledge(author.at_start);
  entry.put_sequence(author.description);
  entry.put(author.launch ? static_cast<const Geometry&>(*author.launch) : Geometry{});
}

void Replica::replay_work(Reader& entry) {
  const auto clusters = entry.get<uint32_t>();
  const auto work = entry.get<Timeline::Entry>();
  common_.authors[common_.begin(clusters, work.rank, work.stream, work.position)] = {
      .at_start = entry.get_knowledge(),
      .description = entry.get_sequence<std::string>(),
      .geometry = entry.get<Geometry>()};
}

/// A warp that spins makes the same access in every turn, for as long as the rank that it waits for takes.
bool Replica::is_repeated_poll(const News::Use& use) {
  const Access& access = use.access;
  if (access.writes || access.scope == Scope::None) return false;
  uint32_t& time = poll_times_[{access.cluster, access.party, access.pc, use.touch.address, use.touch.bytes}];
  return std::exchange(time, access.time) == access.time;
}

void Replica::write_use(Writer& entry, News::Use use) {
  if (const Launch* launch = author_of(use.access.cluster).launch.get()) {
    const uint32_t site = launch->program.code[use.access.pc].site;
    if (sites_.emplace(launch, site).second) {
      entry.put(Record::Site, use.access.cluster, site);
      entry.put_sequence(site_text(*launch, use.access.pc));
    }
    use.access.pc = site;
  }
  entry.put(Record::Use, common_.to_portable(use.touch.address).value(), use);
}

void Replica::replay_site(Reader& entry) {
  CommonMemory::Author& author = author_of(entry.get<uint32_t>());
  const auto site = entry.get<uint32_t>();
  author.sites[site] = entry.get_sequence<std::string>();
}

void Replica::replay_use(Reader& entry) {
  const std::optional<uint64_t> address = common_.from_portable(entry.get<PortableAddress>());
  auto use = entry.get<News::Use>();
  if (!address) return;
  use.touch.address = *address;
  // What came before the work is enough for the shadow to drop the accesses of earlier work that this one stands for.
  Clock clock;
  clock.learn(author_of(use.access.cluster).at_start, use.access.cluster);
  const Shadow::Operation operation{.serial = use.serial,
                                    .access = use.access,
                                    .clock = &clock,
                                    .warp_synchronized_at = std::numeric_limits<uint32_t>::max(),
                                    .timeline = &common_.timeline,
                                    .is_checked = true};
  Conflict ignored{};
  common_.touch(operation, use.touch, ignored);
}

void Replica::replay_flag(Reader& entry) {
  const std::optional<uint64_t> flag = common_.from_portable(entry.get<PortableAddress>());
  const Knowledge advance = entry.get_knowledge();
  if (!flag) return;
  Knowledge& known = common_.release_to_extend({*flag, Scope::System, 0}).known;
  known = merged(known, advance);
  bool ends_work = false;
  for_each_advance(advance, nullptr,
                   [&](uint32_t cluster, const Times&) { ends_work |= cluster == Timeline::kStreams; });
  if (ends_work) known = common_.timeline.condensed(known);
}

}  // namespace tileweave::sim
