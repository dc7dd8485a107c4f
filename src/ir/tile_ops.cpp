#include "ir/tile_ops.h"

#include <algorithm>

#include "ir/math_function.h"
#include "ir/scalar.h"
#include "ir/sparse_gemm.h"

namespace tileweave::ir {
namespace {

bool is_index(const Expr& expr) { return expr->type == kInt32 || expr->type == kInt64; }

/// A fragment is laid out at compile time, so the part of it that an operation covers has a fixed shape.
void verify_operand(const Region& region, std::string_view operation, const Location& at) {
  if (region.buffer->scope == Scope::Local) {
    throw CompileError(at, "{} is collective, but `{}` is private to each thread", operation, region.buffer->name);
  }
  if (region.buffer->scope != Scope::Fragment) return;
  for (const Expr& extent : region.extents) {
    if (as_int(extent)) continue;
    throw CompileError(at, "{} covers `{}` elements of the fragment `{}`, which is not a constant", operation, extent,
                       region.buffer->name)
        .help("cover a constant number of elements, or write a T.Parallel loop with an `if`");
  }
}

int64_t tile_extent(const Region& region, int axis) { return region.extents[region.axes[axis]]->int_value; }

void verify_matrix(const Region& region, std::string_view role, const Location& at) {
  const Buffer& buffer = region.buffer;
  if (region.axes.size() != 2) {
    throw CompileError(at, "operand {} of T.gemm must be a matrix, but `{}` has shape ({})", role, region,
                       join(region.extents));
  }
  for (const Expr& extent : region.extents) {
    if (as_int(extent) > 0) continue;
    throw CompileError(at, "operand {} of T.gemm needs positive constant extents, but `{}` has ({})", role, region,
                       join(region.extents));
  }
  const bool is_result = role == "C";
  if (buffer->scope == Scope::Fragment || (buffer->scope == Scope::Shared && !is_result)) return;
  throw CompileError(at, "operand {} of T.gemm must be {}, but `{}` is {}", role,
                     is_result ? "a fragment" : "shared or a fragment", buffer->name, buffer->scope)
      .note(buffer->declared_at, "`{}` is declared here", buffer->name)
      .help("use a tile from {} and T.copy", is_result ? "T.alloc_fragment" : "T.alloc_shared");
}

bool is_single(DType type) { return type.scalar == Scalar::Float32 || type.scalar == Scalar::TFloat32; }

void verify_gemm_types(const Gemm& gemm, const Location& at) {
  const DType a = gemm.a.buffer->dtype;
  const DType b = gemm.b.buffer->dtype;
  const DType c = gemm.c.buffer->dtype;
  const bool scalars = a.lanes == 1 && b.lanes == 1 && c.lanes == 1;
  const bool alike = a == b || (a.is_byte_float() && b.is_byte_float()) || (is_single(a) && is_single(b)) ||
                     (a.is_int() && b.is_int() && a.bits() == b.bits());
  if (!scalars || !alike || !(a.is_float() || a.is_int() || a.is_unpacked())) {
    throw CompileError(at, "T.gemm cannot multiply `{}`, which is {}, by `{}`, which is {}", gemm.a.buffer->name, a,
                       gemm.b.buffer->name, b)
        .help("T.copy converts: copy the operands into tiles of one numeric type");
  }
  if (a.is_int() ? c.is_int() && c.bits() >= 32 : c.is_float() && c.bits() >= 16) return;
  throw CompileError(at, "T.gemm cannot accumulate {} products in `{}`, which is {}", a, gemm.c.buffer->name, c)
      .note(gemm.c.buffer->declared_at, "`{}` is allocated here", gemm.c.buffer->name)
      .help("make `{}` {}", gemm.c.buffer->name, a.is_int() ? "int32" : "float32");
}

void verify_gemm_shapes(const Gemm& gemm, const Location& at) {
  const std::string& a = gemm.a.buffer->name;
  const std::string& b = gemm.b.buffer->name;
  const int64_t a_m = tile_extent(gemm.a, gemm.transpose_a ? 1 : 0);
  const int64_t b_k = tile_extent(gemm.b, gemm.transpose_b ? 1 : 0);
  const int64_t b_n = tile_extent(gemm.b, gemm.transpose_b ? 0 : 1);
  if (gemm.k() != b_k) {
    CompileError error(at, "T.gemm operands disagree on K: `{}` has {}, `{}` has {}", a, gemm.k(), b, b_k);
    error.note(gemm.b.buffer->declared_at, "`{}` is allocated here", b);
    if (gemm.is_sparse()) error.note(gemm.a.buffer->declared_at, "`{}` is sparse, and holds half of that", a);
    if (b_n == gemm.k()) {
      error.help("if `{}` is {}, pass transpose_B={}", b, gemm.transpose_b ? "K x N" : "N x K",
                 gemm.transpose_b ? "False" : "True");
    } else if (a_m * (gemm.is_sparse() ? 2 : 1) == b_k) {
      error.help("if `{}` is {}, pass transpose_A={}", a, gemm.transpose_a ? "M x K" : "K x M",
                 gemm.transpose_a ? "False" : "True");
    }
    throw CompileError(error);
  }
  if (a_m == gemm.m() && b_n == gemm.n()) return;
  throw CompileError(at, "the product of `{}` and `{}` is {} x {}, but `{}` is {} x {}", a, b, a_m, b_n, gemm.c,
                     gemm.m(), gemm.n())
      .note(gemm.c.buffer->declared_at, "`{}` is allocated here", gemm.c.buffer->name);
}

void verify_metadata(const Gemm& gemm, const Location& at) {
  const Region& metadata = gemm.metadata;
  const DType word = metadata.buffer->dtype;
  const std::vector<Expr> shape = metadata.tile_shape();
  if (shape.size() != 2 || !as_int(shape[0]) || !as_int(shape[1])) {
    throw CompileError(at, "T.gemm_sp needs matrices of constant shape, but `{}` is ({})", metadata,
                       join(metadata.extents));
  }
  const int group = sparse_group(gemm.a.buffer->dtype);
  const int64_t rows = tile_extent(gemm.a, gemm.transpose_a ? 1 : 0);
  const int64_t described = shape[1]->int_value * word.bits() / kBitsPerSparseGroup * group;
  if (word.is_int() && word.lanes == 1 && is_int(shape[0], rows) && described == gemm.k()) return;
  throw CompileError(at, "T.gemm_sp needs {} rows of {} integer bits to describe `{}`, but `{}` has {} rows of {} {}",
                     rows, gemm.k() * kBitsPerSparseGroup / group, gemm.a, metadata, shape[0], shape[1], word);
}

void verify_scale_words(const Gemm& gemm, const Region& words, int64_t lines, const Location& at) {
  using Scales = Gemm::Scales;
  const Buffer& buffer = words.buffer;
  if (!buffer->dtype.is_int() || buffer->dtype.scalar_bits() != 32 || buffer->dtype.lanes != 1)
    throw CompileError(at, "block scales are packed into uint32, and `{}` is {}", buffer->name, buffer->dtype);
  verify_operand(words, "a block-scaled gemm", at);
  const std::vector<Expr> shape = words.tile_shape();
  const int64_t count = as_int(element_count(shape)).value_or(0), steps = gemm.k() / Scales::kDepthOfWord;
  if (!gemm.scales.in_chunks) {
    if (count > 0 && shape.size() == 2 && shape[0]->int_value >= lines && shape[1]->int_value >= steps) return;
    throw CompileError(at, "the block scales need {} rows of at least {} words, and `{}` is ({})", lines, steps, words,
                       join(shape));
  }
  if (lines % Scales::kLinesOfGroup != 0)
    throw CompileError(at, "a chunk of block scales covers a multiple of {} rows, and the tile has {}",
                       Scales::kLinesOfGroup, lines);
  if (count < steps * lines)
    throw CompileError(at, "the block scales need {} words, and `{}` is ({})", steps * lines, words, join(shape));
}

void verify_scales(const Gemm& gemm, const Location& at) {
  const DType a = gemm.a.buffer->dtype, c = gemm.c.buffer->dtype;
  if (a.scalar != Scalar::Float4E2M1 || c != kFloat32 || gemm.is_sparse()) {
    throw CompileError(at, "a block-scaled gemm into a fragment multiplies float4_e2m1fn into float32, not {} into {}",
                       a, c);
  }
  if (gemm.k() % Gemm::Scales::kDepthOfWord != 0)
    throw CompileError(at, "the tile's K is {}, and must be a multiple of {}", gemm.k(), Gemm::Scales::kDepthOfWord);
  verify_scale_words(gemm, gemm.scales.a, gemm.m(), at);
  verify_scale_words(gemm, gemm.scales.b, gemm.n(), at);
}

/// The value that no other of the type exceeds, or (if not `highest`) that exceeds no other.
Expr extreme(DType type, bool highest) {
  if (!type.is_float() || type.bits() <= 8) return scalar::finite_extreme(type, highest);
  return highest ? scalar::infinity(type) : scalar::apply(Op::Neg, scalar::infinity(type));
}

}  // namespace

void Parallel::fields(Fields& f) {
  f.bindings("vars", vars);
  f.exprs("extents", extents);
  f.data("vector_width", vector_width);
  f.block("body", body);
}

void Parallel::verify(const Location& at) const {
  if (vars.empty() || vars.size() != extents.size()) {
    throw CompileError(at, "T.Parallel has {} extents and {} loop variables", extents.size(), vars.size());
  }
  for (const Expr& extent : extents) {
    if (!is_index(extent)) throw CompileError(at, "the extent `{}` is {}, not an integer", extent, extent->type);
  }
}

void Copy::fields(Fields& f) {
  f.region("src", src);
  f.region("dst", dst);
  f.data("allow_tma", allow_tma, true);
  f.data("vector_width", vector_width);
}

void Copy::effects(Effects& e) const {
  e.read(src);
  e.write(dst);
}

void Copy::verify(const Location& at) const {
  verify_operand(src, "T.copy", at);
  verify_operand(dst, "T.copy", at);
  const std::vector<Expr> from = src.tile_shape();
  const std::vector<Expr> to = dst.tile_shape();
  const auto agree = [](const Expr& a, const Expr& b) { return !as_int(a) || !as_int(b) || as_int(a) == as_int(b); };
  if (!std::equal(from.begin(), from.end(), to.begin(), to.end(), agree)) {
    throw CompileError(at, "T.copy cannot copy `{}`, of shape ({}), to `{}`, of shape ({})", src, join(from), dst,
                       join(to));
  }
  const DType given = src.buffer->dtype, taken = dst.buffer->dtype;
  if ((given.is_opaque() || taken.is_opaque()) &&
      (!taken.is_unpacked() || given != taken.packed() || src.buffer->scope != Scope::Global)) {
    const DType packed = (taken.is_opaque() ? taken : given).packed();
    throw CompileError(at, "T.copy cannot copy the {} of `{}` to the {} of `{}`", given, src.buffer->name, taken,
                       dst.buffer->name)
        .help("an unpacked tile can only be filled from a tensor of {}", packed);
  }
  if (src.buffer->dtype.lanes != dst.buffer->dtype.lanes) {
    throw CompileError(at, "T.copy cannot convert the {} of `{}` to the {} of `{}`", src.buffer->dtype,
                       src.buffer->name, dst.buffer->dtype, dst.buffer->name);
  }
}

void Fill::fields(Fields& f) {
  f.region("dst", dst);
  f.expr("value", value);
}

void Fill::effects(Effects& e) const { e.write(dst); }

void Fill::verify(const Location& at) const {
  verify_operand(dst, "T.fill", at);
  if (value->type == dst.buffer->dtype) return;
  throw CompileError(at, "cannot fill `{}`, which is {}, with {}", dst.buffer->name, dst.buffer->dtype, value->type);
}

int64_t Gemm::m() const { return tile_extent(c, 0); }
int64_t Gemm::n() const { return tile_extent(c, 1); }
int64_t Gemm::k() const { return tile_extent(a, transpose_a ? 0 : 1) * (is_sparse() ? 2 : 1); }

void Gemm::fields(Fields& f) {
  f.region("a", a);
  f.region("b", b);
  f.region("c", c);
  f.data("transpose_a", transpose_a);
  f.data("transpose_b", transpose_b);
  f.optional().expr("clear", clear);
  f.data("policy", policy);
  f.data("completion", completion);
  f.optional().region("metadata", metadata);
  f.optional().region("a_scales", scales.a);
  if (!is_scaled()) return;  // The text of other gemms is in the keys of released tuning records.
  f.optional().region("b_scales", scales.b);
  f.optional().expr("first_scale", scales.first);
  f.data("scales_in_chunks", scales.in_chunks);
}

void Gemm::effects(Effects& e) const {
  e.read(a);
  e.read(b);
  if (is_sparse()) e.read(metadata);
  for (const Region& words : {scales.a, scales.b}) {
    if (words) e.read(words);
  }
  is_int(clear, 1) ? e.write(c) : e.update(c);
}

void Gemm::verify(const Location& at) const {
  verify_matrix(a, "A", at);
  verify_matrix(b, "B", at);
  verify_matrix(c, "C", at);
  if (is_sparse()) verify_metadata(*this, at);
  verify_gemm_shapes(*this, at);
  verify_gemm_types(*this, at);
  if (is_scaled()) verify_scales(*this, at);
  if (clear->type != kBool) throw CompileError(at, "clear_accum must be a bool, not {}", clear->type);
}

std::string to_text(Combiner combiner) {
  switch (combiner) {
    case Combiner::Sum: return "sum";
    case Combiner::Max: return "max";
    case Combiner::Min: return "min";
    case Combiner::MaxPropagatingNan: return "max_nan";
    case Combiner::MinPropagatingNan: return "min_nan";
    case Combiner::BitAnd: return "bitand";
    case Combiner::BitOr: return "bitor";
    case Combiner::BitXor: break;
  }
  return "bitxor";
}

Expr identity_of(Combiner combiner, DType type) {
  if (type.lanes > 1) return broadcast(identity_of(combiner, type.element()), type.lanes);
  switch (combiner) {
    case Combiner::Max:
    case Combiner::MaxPropagatingNan: return extreme(type, false);
    case Combiner::Min:
    case Combiner::MinPropagatingNan: return extreme(type, true);
    case Combiner::BitAnd: return int_constant(type, -1);
    default: return constant(type, 0);
  }
}

Expr combine(Combiner combiner, const Expr& a, const Expr& b) {
  const bool floats = a->type.is_float();
  const bool bools = a->type.is_bool();
  switch (combiner) {
    case Combiner::Sum: return binary(bools ? Op::BitOr : Op::Add, a, b);
    case Combiner::MaxPropagatingNan:
      if (floats) return math(MathFunction::MaxPropagatingNan, {a, b});
      [[fallthrough]];
    case Combiner::Max: return binary(bools ? Op::BitOr : Op::Max, a, b);
    case Combiner::MinPropagatingNan:
      if (floats) return math(MathFunction::MinPropagatingNan, {a, b});
      [[fallthrough]];
    case Combiner::Min: return binary(bools ? Op::BitAnd : Op::Min, a, b);
    case Combiner::BitAnd: return binary(Op::BitAnd, a, b);
    case Combiner::BitOr: return binary(Op::BitOr, a, b);
    case Combiner::BitXor: break;
  }
  return binary(Op::BitXor, a, b);
}

void verify_combiner(Combiner combiner, DType type, std::string_view operation, const Location& at) {
  if (type.is_handle() || (combiner >= Combiner::BitAnd && type.is_float())) {
    throw CompileError(at, "{} cannot combine {} values with {}", operation, type, combiner);
  }
}

void Reduce::fields(Fields& f) {
  f.buffer("src", src);
  f.buffer("dst", dst);
  f.data("dim", dim);
  f.data("combiner", combiner);
  f.data("absolute", absolute);
  f.data("clear", clear, true);
}

void Reduce::effects(Effects& e) const {
  e.read(Region::whole(src));
  clear ? e.write(Region::whole(dst)) : e.update(Region::whole(dst));
}

void Reduce::verify(const Location& at) const {
  for (const Buffer& buffer : {src, dst}) {
    if (buffer->scope == Scope::Fragment || buffer->scope == Scope::Shared) continue;
    throw CompileError(at, "a reduction needs fragments or shared buffers, but `{}` is {}", buffer->name, buffer->scope)
        .help("use a tile from T.alloc_fragment and T.copy");
  }
  verify_reduced_shape(src, dst, dim, at);
  verify_combiner(combiner, dst->dtype, "a reduction", at);
}

void verify_reduced_shape(const Buffer& src, const Buffer& dst, int dim, const Location& at) {
  if (dim < 0 || dim >= src->rank()) {
    throw CompileError(at, "cannot reduce axis {} of `{}`, which has {} axes", dim, src->name, src->rank());
  }
  if (src->dtype.lanes != dst->dtype.lanes) {
    throw CompileError(at, "a reduction cannot convert the {} of `{}` to the {} of `{}`", src->dtype, src->name,
                       dst->dtype, dst->name);
  }
  std::vector<int64_t> kept = constants_of(src->shape);
  std::vector<int64_t> removed = kept;
  kept[dim] = 1;
  removed.erase(removed.begin() + dim);
  const std::vector<int64_t> actual = constants_of(dst->shape);
  if (actual == kept || actual == removed) return;
  throw CompileError(at, "reducing axis {} of `{}`, of shape ({}), gives ({}), but `{}` has shape ({})", dim, src->name,
                     join(src->shape), join(removed.empty() ? kept : removed), dst->name, join(actual))
      .note(dst->declared_at, "`{}` is allocated here", dst->name);
}

}  // namespace tileweave::ir
