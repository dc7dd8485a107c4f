#include "ir/matrix_ops.h"

#include <algorithm>
#include <iterator>
#include <tuple>

namespace tileweave::ir {
namespace {

constexpr int kLanes = 32;

bool is_float8(DType type) { return type.scalar == Scalar::Float8E4M3FN || type.scalar == Scalar::Float8E5M2; }

bool types_fit(const MmaForm& form) {
  const auto& [a, b, c] = std::tie(form.a, form.b, form.c);
  if (a.lanes != 1 || b.lanes != 1) return false;
  if (a.is_int()) return b.is_int() && a.bits() == b.bits() && a.bits() <= 8 && c == kInt32;
  if (is_float8(a)) return is_float8(b) && (c == kFloat32 || (c == kFloat16 && !form.sparse));
  if (a != b) return false;
  if (a == kFloat64) return c == a;
  return (a == kFloat16 && c == a) ||
         ((a == kFloat16 || a == kBFloat16 || a.scalar == Scalar::TFloat32) && c == kFloat32);
}

/// The bytes in a row of what A holds.
int row_bytes(const MmaForm& form) { return static_cast<int>(form.a.bytes(form.k)) / (form.sparse ? 2 : 1); }

bool shape_fits(const MmaForm& form) {
  const int bytes = row_bytes(form);
  if (form.n != 8 || form.k % 4 != 0 || (form.sparse && (form.m != 16 || form.a.bits() < 8 || form.a == kFloat64)))
    return false;
  if (form.a == kFloat64)
    return form.m == 8 ? form.k == 4 : form.m == 16 && (form.k == 4 || form.k == 8 || form.k == 16);
  if (form.m == 8) return form.a.is_int() && bytes == 16;
  return form.m == 16 && (bytes == 32 || (bytes == 16 && !is_float8(form.a)));
}

template <class Word>
bool are_words(const std::vector<Word>& words, int count, DType type) {
  return std::ssize(words) == count && std::ranges::all_of(words, [&](const Word& word) { return word->type == type; });
}

}  // namespace

int MmaForm::a_words() const { return m * row_bytes(*this) / kLanes / static_cast<int>(operand_word().bytes()); }
int MmaForm::b_words() const { return n * k * b.bits() / kLanes / operand_word().bits(); }
int MmaForm::c_words() const { return m * n * c.bits() / kLanes / result_word().bits(); }

void MmaForm::fields(Fields& f) {
  f.data("m", m, 16);
  f.data("n", n, 8);
  f.data("k", k);
  f.type("a", a);
  f.type("b", b);
  f.type("c", c);
  f.data("sparse", sparse);
  f.data("selector", selector);
  f.data("saturates", saturates);
}

void MmaForm::verify(const Location& at) const {
  const char* name = sparse ? "T.ptx_mma_sp" : "T.ptx_mma";
  if (!types_fit(*this)) throw CompileError(at, "{} cannot multiply {} by {} into {}", name, a, b, c);
  if (!shape_fits(*this)) {
    throw CompileError(at, "{} has no shape m{}n{}k{} for {}", name, m, n, k, a)
        .help("m16n8k{} is the usual one", (sparse ? 512 : 256) / a.bits());
  }
  if (saturates && !a.is_int()) throw CompileError(at, "{} saturates only sums of integers", name);
  const int selectors = sparse ? (a.bits() == 8 ? 32 : 64) / row_bytes(*this) : 1;
  if (selector < 0 || selector >= selectors)
    throw CompileError(at, "the selector of m{}n{}k{} for {} is at most {}, not {}", m, n, k, a, selectors - 1,
                       selector);
}

void WarpMma::fields(Fields& f) {
  f.data("form", form);
  f.exprs("a", a);
  f.exprs("b", b);
  f.exprs("c", c);
  f.optional().expr("metadata", metadata);
  f.bindings("results", results);
}

void WarpMma::verify(const Location& at) const {
  form.verify(at);
  if (are_words(a, form.a_words(), form.operand_word()) && are_words(b, form.b_words(), form.operand_word()) &&
      are_words(c, form.c_words(), form.result_word()) && are_words(results, form.c_words(), form.result_word()) &&
      form.sparse == static_cast<bool>(metadata)) {
    return;
  }
  throw CompileError(at, "the registers of this mma do not fit its form");
}

void LoadMatrices::fields(Fields& f) {
  f.region("row", row);
  f.data("transposes", transposes);
  f.bindings("results", results);
}

void LoadMatrices::effects(Effects& e) const {
  // A lane receives what other lanes name, so its own index says nothing about whose stores it needs.
  e.read(Region::whole(row.buffer));
  e.opaque = true;
}

void LoadMatrices::verify(const Location& at) const {
  if (row.buffer->scope != Scope::Shared)
    throw CompileError(at, "T.ptx_ldmatrix reads shared memory, but `{}` is {}", row.buffer->name, row.buffer->scope);
  if (!are_words(results, 1, kUInt32) && !are_words(results, 2, kUInt32) && !are_words(results, 4, kUInt32))
    throw CompileError(at, "T.ptx_ldmatrix loads 1, 2 or 4 matrices, not {}", results.size());
}

void PlaceDigit::fields(Fields& f) {
  f.data("extent", extent);
  f.data("axis", axis, -1);
  f.data("stride", stride);
}

void RegisterMove::fields(Fields& f) {
  f.buffer("fragment", fragment);
  f.buffer("values", values);
  f.expr("first", first);
  f.data("to_fragment", to_fragment);
  f.data("thread_digits", thread_digits);
  f.data("register_digits", register_digits);
}

void RegisterMove::effects(Effects& e) const {
  e.read(Region::whole(to_fragment ? values : fragment));
  to_fragment ? e.update(Region::whole(fragment)) : e.write(Region::whole(values));
}

void WarpgroupOp::fields(Fields& f) {
  f.data("kind", kind);
  f.data("pending", pending);
}

}  // namespace tileweave::ir
