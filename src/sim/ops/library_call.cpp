#include <algorithm>
#include <cstdio>
#include <cstring>

#include "sim/check/numbers.h"
#include "sim/check/report.h"
#include "sim/check/second_run.h"
#include "sim/check/uniformity.h"
#include "sim/decoder.h"
#include "sim/ptx/lexer.h"
#include "sim/ranks/shmem_library.h"
#include "support/text.h"

/// The functions that the driver supplies: `vprintf`, `__assertfail` and `free`. And those by which generated code
/// tells the simulator what PTX does not show.
namespace tileweave::sim {
namespace {

/// One thread's view of memory.
struct Reader {
  Warp& warp;
  int lane;

  template <class T>
  T read(uint64_t address, Space space = Space::Generic) const {
    T value;
    std::memcpy(&value, locate(warp, lane, {space, address, sizeof value, sizeof value, false}).data, sizeof value);
    return value;
  }

  template <class T>
  T argument(const Instruction& call, size_t index) const {
    return read<T>(warp.get(call.inputs[index], lane), Space::Local);
  }

  /// The next of the values that lie, each aligned, from `cursor` on.
  template <class T>
  T next(uint64_t& cursor) const {
    cursor = (cursor + sizeof(T) - 1) / sizeof(T) * sizeof(T) + sizeof(T);
    return read<T>(cursor - sizeof(T));
  }

  std::string text(uint64_t address) const {
    std::string result;
    while (const char c = read<char>(address++)) result += c;
    return result;
  }
};

template <class T>
std::string formatted(const std::string& specification, T value) {
  constexpr size_t kMaxLength = 4096;
  std::string buffer(kMaxLength, '\0');
  std::snprintf(buffer.data(), buffer.size(), specification.c_str(), value);
  buffer.resize(std::strlen(buffer.c_str()));
  return buffer;
}

/// Formats the conversion at the start of `rest`, just after its `%`, and consumes it. Only the conversions listed
/// here ever reach the host's `snprintf`.
std::string convert(const Reader& reader, std::string_view& rest, uint64_t& cursor) {
  const auto take = [&](const char* characters) {
    std::string taken(rest.substr(0, rest.find_first_not_of(characters)));
    rest.remove_prefix(taken.size());
    return taken;
  };
  const auto number = [&] {
    return take("*").empty() ? take("0123456789").substr(0, 4) : to_text(reader.next<int32_t>(cursor) % 10000);
  };
  std::string specification = "%" + take("-+ #0");
  specification += number();
  if (!take(".").empty()) {
    const std::string precision = number();
    if (!precision.starts_with('-')) specification += "." + precision;
  }
  const std::string size = take("hlzjt");
  if (rest.empty()) return specification;
  const char kind = rest[0];
  rest.remove_prefix(1);
  const auto is_one_of = [&](std::string_view kinds) { return kinds.find(kind) != std::string_view::npos; };
  if (is_one_of("diouxX") && !size.empty() && size[0] != 'h') {
    return formatted(specification + "ll" + kind, reader.next<long long>(cursor));
  }
  if (is_one_of("diouxX"))
    return formatted(specification + size.substr(0, size == "hh" ? 2 : 1) + kind, reader.next<int>(cursor));
  if (is_one_of("aAeEfFgG")) return formatted(specification + kind, reader.next<double>(cursor));
  if (kind == 'c') return formatted(specification + kind, reader.next<int>(cursor));
  if (kind == 'p') return formatted("0x%llx", reader.next<long long>(cursor));
  if (kind != 's') return kind == '%' ? "%" : specification + size + kind;
  const auto address = reader.next<uint64_t>(cursor);
  return formatted(specification + kind, address == 0 ? "(null)" : reader.text(address).c_str());
}

void print(Warp& warp, const Instruction& call, Mask lanes) {
  for (const int lane : LanesOf{lanes}) {
    const Reader reader{warp, lane};
    const std::string pattern = reader.text(reader.argument<uint64_t>(call, 1));
    auto cursor = reader.argument<uint64_t>(call, 2);
    int32_t arguments = 0;
    for (std::string_view rest = pattern; !rest.empty();) {
      const char c = rest[0];
      rest.remove_prefix(1);
      const uint64_t before = cursor;
      warp.launch.output.printed += c == '%' ? convert(reader, rest, cursor) : std::string(1, c);
      arguments += cursor != before ? 1 : 0;
    }
    const Place result = locate(warp, lane, {Space::Local, warp.get(call.inputs[0], lane), 4, 4, true});
    std::memcpy(result.data, &arguments, sizeof arguments);
    if (result.second_data != nullptr) std::memcpy(result.second_data, &arguments, sizeof arguments);
  }
}

void fail_assertion(Warp& warp, const Instruction& call, Mask lanes) {
  const Reader reader{warp, first_lane(lanes)};
  const std::string condition = ptx::printable(reader.text(reader.argument<uint64_t>(call, 0)));
  const std::string party = party_text(warp.launch, "checked", access_by(warp, lane_bit(reader.lane)));
  fail(warp.launch, format("assertion failed: {}{}", condition, party));
}

void fail_shared_index(Warp& warp, const Instruction& call, Mask lanes) {
  const Reader reader{warp, first_lane(lanes)};
  const auto bytes = reader.argument<uint32_t>(call, 3);
  const Request request{Space::Shared, reader.argument<uint32_t>(call, 0) & kSharedOffsetMask, bytes, bytes,
                        reader.argument<int>(call, 4) != 0};
  report_outside_shared_buffer(warp, reader.lane, request, reader.argument<int64_t>(call, 2),
                               reader.argument<uint32_t>(call, 1));
}

void fail_assumption(Warp& warp, const Instruction& /*call*/, Mask lanes) {
  fail_at(warp, lane_bit(first_lane(lanes)), "false assumption: the condition of T.assume does not hold");
}

void check_uniform(Warp& warp, const Instruction& call, Mask lanes) {
  for (const int lane : LanesOf{lanes}) {
    const Reader reader{warp, lane};
    require_uniform(warp, lane, reader.argument<int>(call, 0), reader.argument<int>(call, 1),
                    reader.argument<uint64_t>(call, 2));
  }
}

/// Returns bits that differ in the second run.
void give_unwritten(Warp& warp, const Instruction& call, Mask lanes) {
  const Reader reader{warp, first_lane(lanes)};
  std::vector<std::string>& names = warp.cluster.unwritten_buffers;
  const std::string name = ptx::printable(reader.text(reader.argument<uint64_t>(call, 1)));
  const auto number = static_cast<uint64_t>(std::ranges::find(names, name) - names.begin());
  if (number == names.size()) names.push_back(name);
  // Floats mostly go into a sum, a maximum or a minimum, and integers may be flags.
  const bool tries_zero = (reader.argument<int>(call, 2) == 0) == (warp.launch.options.seed % 2 == 0);
  SecondRun& second = second_run_of(warp);
  const uint64_t result = warp.get(call.inputs[0], reader.lane);
  second.local_origins[result] = {access_by(warp, lanes), number, UninitializedRead::Source::Registers};
  for (const int lane : LanesOf{lanes}) {
    const Place place = locate(warp, lane, {Space::Local, result, sizeof result, sizeof result, true});
    std::memset(place.data, tries_zero ? 0 : kSecondPoisons[2], sizeof result);
    std::memset(place.second_data, kSecondPoisons[0], sizeof result);
  }
}

/// There is no `malloc`, but a class with a virtual destructor mentions `free` even if nothing is ever deleted.
void free_memory(Warp& warp, const Instruction& call, Mask lanes) {
  for (const int lane : LanesOf{lanes}) {
    if (Reader{warp, lane}.argument<uint64_t>(call, 0) != 0)
      fail_at(warp, lane_bit(lane), "invalid free: the memory does not come from `malloc`");
  }
}

}  // namespace

bool decode_library_call(Decoder& decoder) {
  if (decoder.opcode() != "call") return false;
  decoder.take("uni");
  std::string_view callee;
  while (decoder.has_operand()) {
    const ptx::Argument& argument = decoder.next();
    if (callee.empty()) callee = argument.name;
    for (const ptx::Argument& parameter : argument.items) decoder.input(parameter, kB64);
  }
  const size_t parameters = decoder.instruction.inputs.size();
  if (callee == "vprintf" && parameters == 3) {
    decoder.instruction.run = print;
  } else if (callee == "__assertfail" && parameters > 0) {
    decoder.instruction.run = fail_assertion;
  } else if (callee == "tw_outside_shared_buffer" && parameters == 5) {
    decoder.instruction.run = fail_shared_index;
  } else if (callee == "tw_false_assumption") {
    decoder.instruction.run = fail_assumption;
  } else if (callee == "tw_require_uniform" && parameters == 3) {
    decoder.instruction.run = check_uniform;
  } else if (callee == "tw_unwritten" && parameters == 3) {
    decoder.instruction.run = give_unwritten;
  } else if (callee == "tw_fail_with" && parameters == 4) {
    decoder.instruction.run = fail_with_numbers;
  } else if (callee == "free" && parameters == 1) {
    decoder.instruction.run = free_memory;
  } else if (const Handler handler = shmem_library_function(callee, parameters)) {
    decoder.instruction.run = handler;
  } else {
    decoder.fail(format("it calls `{}`, which is not defined in its PTX", callee));
  }
  return true;
}

}  // namespace tileweave::sim
