#include "layout/layout_text.h"

#include "support/error.h"

namespace tileweave::layout {

void spell(ir::Syntax& s, ThreadRange& threads) {
  int last = threads.end() - 1;
  s.item(threads.begin);
  s.expect("..");
  s.item(last);
  if (s.parses) threads.count = last + 1 - threads.begin;
}

void spell(ir::Syntax& s, Digit& digit) {
  s.item(digit.extent);
  if (s.accept(" copies", digit.replicates())) return;
  s.expect(" along ");
  s.item(digit.axis);
  s.expect(" step ");
  s.item(digit.stride);
}

void spell(ir::Syntax& s, RegisterLayout& layout) {
  std::vector<int64_t> shape = layout.shape();
  ThreadRange threads = layout.threads();
  Digits thread_digits = layout.thread_digits();
  Digits register_digits = layout.register_digits();
  s.record([&] {
    s.data("shape", shape);
    s.data("threads", threads);
    s.data("thread_digits", thread_digits);
    s.data("register_digits", register_digits);
  });
  if (!s.parses) return;
  try {
    layout = {shape, threads, thread_digits, register_digits};
  } catch (const InternalError&) {
    throw CompileError(s.here(), "these digits do not count the threads, or do not give each element an owner");
  }
}

}  // namespace tileweave::layout
