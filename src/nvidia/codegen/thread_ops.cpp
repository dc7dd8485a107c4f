#include "nvidia/codegen/thread_ops.h"

#include <algorithm>
#include <array>
#include <utility>

#include "nvidia/codegen/conversions.h"
#include "nvidia/codegen/values.h"
#include "support/text.h"

namespace tileweave::codegen {
namespace {

using Kind = ir::WarpExchange::Kind;

constexpr size_t kMostPrintfArguments = 32;

// The record is in host memory, so it is fenced for the whole system. The others wait for the first thread to finish
// it, since any trap ends them all. `brkpt` is the same machine instruction as `trap`, but ptxas holds a kernel that
// has a `trap` to the registers that it was launched with, whatever `setmaxnreg` grants.
constexpr std::string_view kFail = R"(
TW_INLINE void fail(volatile unsigned* record, unsigned assertion) {
  const unsigned kBeingWritten = 0xffffffff;
  if (atomicCAS((unsigned*)record, 0, kBeingWritten) == 0) {
    record[1] = blockIdx.x, record[2] = blockIdx.y, record[3] = blockIdx.z;
    record[4] = threadIdx.x, record[5] = threadIdx.y, record[6] = threadIdx.z;
    __threadfence_system();
    record[0] = assertion;
  }
  while (record[0] == kBeingWritten) {}
  __threadfence_system();
#if __CUDA_ARCH__ >= 900
  asm volatile("brkpt;" ::: "memory");
#else
  __trap();
#endif
})";

bool is_literal(const Code& code) {
  return std::ranges::all_of(code.text, [](char c) { return c >= '0' && c <= '9'; });
}

Code shuffle(Prelude& prelude, std::string_view variant, std::vector<Code> args) {
  const DType type = args[1].type;
  const std::string intrinsic = format("__shfl{}_sync", variant);
  if (type.lanes == 1 && type.bits() >= 32 && !type.is_handle()) {
    if (args[3].text == "32") args.pop_back();
    return call(intrinsic, args, type);
  }
  return prelude.call(format("shuffle{}_{}", variant, short_name(type)), type, args, [&](const auto&) {
    return format(
        "unsigned words[{}] = {{0}};\n"
        "memcpy(words, &b, sizeof b);\n"
        "#pragma unroll\n"
        "for (unsigned& word : words) word = {}(a, word, c, d);\n"
        "memcpy(&b, words, sizeof b);\n"
        "return b;",
        (type.bytes() + 3) / 4, intrinsic);
  });
}

Code fold_lanes(std::string_view operation, const std::vector<Code>& args) {
  return call(format("__reduce_{}_sync", operation), args, args[1].type);
}

/// Collects calls of printf, starting another when one is full.
class Printer {
 public:
  explicit Printer(Prelude& prelude) : prelude_(prelude) {}

  void text(std::string_view text) {
    for (const char letter : text) pattern_ += letter == '%' ? "%%" : letter == '\0' ? "\\0" : std::string(1, letter);
  }

  void value(const Code& value) {
    const DType type = value.type;
    if (type.lanes > 1) {
      for (int lane = 0; lane < type.lanes; ++lane) {
        text(lane == 0 ? "(" : ", ");
        this->value(slice(prelude_, value, lane));
      }
      return text(")");
    }
    if (args_.size() == kMostPrintfArguments) flush();
    args_.push_back(is_narrow_float(type) ? convert(prelude_, {value}, kFloat32) : value);
    if (type.is_float() || type.is_handle()) {
      pattern_ += type.is_float() ? "%g" : "%p";
    } else {
      pattern_ += format("%{}{}", type.bits() == 64 ? "ll" : "", type.is_unsigned_int() ? "u" : "d");
    }
  }

  std::vector<std::string> finish() {
    text("\n");
    flush();
    return std::move(statements_);
  }

 private:
  void flush() {
    args_.insert(args_.begin(), {string_literal(pattern_)});
    statements_.push_back(format("printf({});", join(args_)));
    pattern_.clear();
    args_.clear();
  }

  Prelude& prelude_;
  std::string pattern_;
  std::vector<Code> args_;
  std::vector<std::string> statements_;
};

}  // namespace

std::string barrier_statement(const Code& id, const Code& count, bool arrive_only) {
  std::vector<std::string> operands;
  std::vector<std::string> inputs;
  for (const Code& operand : {id, count}) {
    operands.push_back(is_literal(operand) ? operand.text : format("%{}", inputs.size()));
    if (!is_literal(operand)) inputs.push_back(asm_operand(operand));
  }
  return format("asm volatile(\"bar.{} {};\" ::{}: \"memory\");", arrive_only ? "arrive" : "sync", join(operands),
                inputs.empty() ? "" : " " + join(inputs) + " ");
}

Code warp_exchange(Prelude& prelude, Kind kind, const std::vector<Code>& args) {
  switch (kind) {
    case Kind::Sync: return call("__syncwarp", args, kBool);
    case Kind::Any: return call("__any_sync", args, kBool);
    case Kind::All: return call("__all_sync", args, kBool);
    case Kind::Ballot: return call("__ballot_sync", args, kUInt32);
    case Kind::MatchAny: return call("__match_any_sync", args, kUInt32);
    case Kind::MatchAll:
      return prelude.call("match_all_" + short_name(args[1].type), kUInt32, args,
                          [](const auto&) { return "int agree;\nreturn __match_all_sync(a, b, &agree);"; });
    case Kind::ActiveMask: return call("__activemask", {}, kUInt32);
    case Kind::Sum: return fold_lanes("add", args);
    case Kind::Max: return fold_lanes("max", args);
    case Kind::Min: return fold_lanes("min", args);
    case Kind::ShuffleXor: return shuffle(prelude, "_xor", args);
    case Kind::ShuffleUp: return shuffle(prelude, "_up", args);
    case Kind::ShuffleDown: return shuffle(prelude, "_down", args);
    case Kind::ShuffleIndex: break;
  }
  return shuffle(prelude, "", args);
}

std::string prefetch_statement(Prelude& prelude, ir::Prefetch::Cache cache, const Code& address) {
  constexpr auto kForms = std::to_array<std::pair<std::string_view, std::string_view>>({
      {"prefetch_l1", "prefetch.L1"},
      {"prefetch_uniform", "prefetchu.L1"},
      {"prefetch_l2", "prefetch.global.L2"},
      {"prefetch_l2_evict_normal", "prefetch.global.L2::evict_normal"},
      {"prefetch_l2_evict_last", "prefetch.global.L2::evict_last"},
  });
  const auto [name, instruction] = kForms.at(static_cast<size_t>(cache));
  prelude.define(
      std::string(name),
      format("TW_INLINE void {}(const void* a) {{ asm volatile(\"{} [%0];\" ::\"l\"(a)); }}", name, instruction));
  return format("tw::{}({});", name, address);
}

std::vector<std::string> print_statements(Prelude& prelude, const std::vector<std::string>& texts,
                                          const std::vector<Code>& values) {
  Printer printer(prelude);
  for (size_t i = 0; i < texts.size(); ++i) {
    printer.text(texts[i]);
    if (i < values.size()) printer.value(values[i]);
  }
  return printer.finish();
}

std::string failure_statement(Prelude& prelude, const std::string& record, size_t assertion) {
  prelude.define("fail", kFail);
  return format("tw::fail({}, {});", record, assertion);
}

}  // namespace tileweave::codegen
