#pragma once

#include <concepts>
#include <optional>
#include <string>
#include <vector>

#include "support/location.h"
#include "support/text.h"

/// What the compiler says of its own decisions. The code that takes a decision says so itself:
///
///     const Refusal refuse = unit.remarks.against(at, "TMA");
///     if (rank > kMaxRank) return refuse("`{}` has {} axes", name, rank).help("merge axes with T.view");
///     unit.remarks.add(Remark::Kind::Instruction, at, "TMA, in {} boxes", boxes);
///
/// Unless somebody has asked for remarks, no text is formatted.
namespace tileweave {

struct Remark {
  enum class Kind : uint8_t {
    Instruction,  // What carries the statement out.
    Schedule,     // Who runs it, and when.
    Inserted,     // Work that the source does not show.
    Missed,       // A faster way that was passed over.
  };

  Kind kind = Kind::Instruction;
  Location at;
  std::string text;
  std::string help;  // What to change, if anything would help.
};

/// What a function returns when it refuses: false, or an empty optional.
class Refused {
 public:
  explicit Refused(Remark* remark) : remark_(remark) {}

  template <class... Args>
  Refused help(FormatString<Args...> pattern, const Args&... args) const {
    if (remark_ != nullptr) remark_->help = format(pattern, args...);
    return *this;
  }

  template <std::same_as<bool> Bool>
  operator Bool() const {
    return false;
  }
  template <class T>
  operator std::optional<T>() const {
    return std::nullopt;
  }

 private:
  Remark* remark_;
};

/// Takes the reason why a fast path does not apply. One made by default does not listen.
class Refusal {
 public:
  Refusal() = default;
  /// Each reason becomes the remark "no `path`: reason". `path` must outlive this.
  Refusal(std::vector<Remark>& remarks, Location at, std::string_view path)
      : remarks_(&remarks), at_(std::move(at)), path_(path) {}

  template <class... Args>
  Refused operator()(FormatString<Args...> pattern, const Args&... args) const {
    if (remarks_ == nullptr) return Refused(nullptr);
    remarks_->push_back({Remark::Kind::Missed, at_, format("no {}: {}", path_, format(pattern, args...))});
    return Refused(&remarks_->back());
  }

 private:
  std::vector<Remark>* remarks_ = nullptr;
  Location at_;
  std::string_view path_;
};

struct Remarks {
  bool wanted = false;
  std::vector<Remark> list;

  template <class... Args>
  Refused add(Remark::Kind kind, const Location& at, FormatString<Args...> pattern, const Args&... args) {
    if (!wanted) return Refused(nullptr);
    list.push_back({kind, at, format(pattern, args...)});
    return Refused(&list.back());
  }

  /// Listens for why the statement at `at` cannot take `path`.
  Refusal against(const Location& at, std::string_view path) { return wanted ? Refusal(list, at, path) : Refusal(); }
};

}  // namespace tileweave
