#include "frontend/ops/matrix.h"

#include <string>
#include <string_view>

#include "frontend/ops/fragment_places.h"
#include "ir/scalar.h"

namespace tileweave::frontend {
namespace {

const Buffer& buffer_at(const Builder& b, const Expr& address) {
  if (address->op == Op::AddressOf) return address->buffer;
  throw b.error("a matrix instruction needs the address of an element, not `{}`", address)
      .help("write `buffer.data` or T.access_ptr(...) in the call itself");
}

/// The indices of the element that is `offset` after the one at `address`.
std::vector<Expr> indices_after(const Builder& b, const Expr& address, const Expr& offset) {
  const Operand element(Operand::Form::Element, Region::element(buffer_at(b, address), address->args));
  return frontend::address(b, element, offset)->args;
}

/// Without its `values`.
RegisterMove move_of(const Builder& b, const Registers& place) {
  const Buffer& fragment = place.address->buffer;
  if (fragment->scope != Scope::Fragment) {
    throw b.error("a matrix instruction needs registers, but `{}` is {}", fragment->name, fragment->scope)
        .help("use an array from T.alloc_local");
  }
  if (!place.layout) {
    throw b
        .error("the compiler chooses the layout of `{}`, so a matrix instruction cannot name its registers",
               fragment->name)
        .help("give it a T.Fragment with T.annotate_layout first, or use T.alloc_local");
  }
  const std::optional<FragmentPlaces> places = fit_places(*place.layout);
  if (!places) throw b.error("the T.Fragment of `{}` is not regular enough for a matrix instruction", fragment->name);
  return {.fragment = fragment,
          .first = places->register_of(place.address->args) + scalar::index(place.offset, "an offset"),
          .thread_digits = places->thread_digits,
          .register_digits = places->register_digits};
}

Buffer values_for(const Builder& b, const Buffer& fragment, int64_t count) {
  return make_on_chip_buffer(fragment->name + "_values", fragment->dtype, Scope::Local, {count}, b.location());
}

DType unsigned_of(int bits) { return parse_dtype(format("uint{}", bits)).value(); }

int elements_per_word(const Builder& b, const Registers& place, DType word) {
  const Buffer& buffer = buffer_at(b, place.address);
  if (!buffer->dtype.is_bool() && word.bits() % buffer->dtype.bits() == 0) return word.bits() / buffer->dtype.bits();
  throw b.error("the instruction takes registers of {} bits, which the {} of `{}` cannot make up", word.bits(),
                buffer->dtype, buffer->name);
}

std::vector<Expr> read_words(Builder& b, const Registers& from, int count, DType type) {
  const int per_word = elements_per_word(b, from, type);
  const int bits = type.bits() / per_word;
  const std::vector<Expr> elements = read_registers(b, from, count * per_word);
  std::vector<Expr> words;
  for (auto element = elements.begin(); element != elements.end();) {
    Expr word;
    for (int shift = 0; shift < type.bits(); shift += bits) {
      const Expr part = cast(unsigned_of(type.bits()), reinterpret(unsigned_of(bits), *element++));
      word = word ? binary(Op::BitOr, word, binary(Op::ShiftLeft, part, shift)) : part;
    }
    words.push_back(reinterpret(type, word));
  }
  return words;
}

void write_words(Builder& b, const Registers& to, const std::vector<Var>& words) {
  const DType type = buffer_at(b, to.address)->dtype;
  std::vector<Expr> elements;
  for (const Var& word : words) {
    const Expr all = reinterpret(unsigned_of(word->type.bits()), word);
    for (int i = 0; i < elements_per_word(b, to, word->type); ++i) {
      const Expr part = i == 0 ? all : binary(Op::ShiftRight, all, i * type.bits());
      elements.push_back(reinterpret(type, cast(unsigned_of(type.bits()), part)));
    }
  }
  write_registers(b, to, elements);
}

std::vector<Var> fresh_words(Builder& b, int count, DType type) {
  std::vector<Var> words;
  words.reserve(count);
  for (int i = 0; i < count; ++i) words.push_back(b.fresh(type, "word"));
  return words;
}

void require_whole_warps(Builder& b, std::string_view operation) {
  b.current_kernel(operation);
  if (!b.in_parallel()) return;
  throw b.error("all lanes of a warp run {} together, so it cannot be inside T.Parallel", operation)
      .help("use T.serial or T.unroll");
}

}  // namespace

std::vector<Expr> read_registers(Builder& b, const Registers& from, int count) {
  const Buffer& buffer = buffer_at(b, from.address);
  std::vector<Expr> values;
  if (buffer->scope == Scope::Local) {
    for (int i = 0; i < count; ++i) values.push_back(load(buffer, indices_after(b, from.address, from.offset + i)));
    return values;
  }
  RegisterMove move = move_of(b, from);
  move.values = values_for(b, buffer, count);
  for (int i = 0; i < count; ++i) values.push_back(load(move.values, {i}));
  b.emit(std::move(move));
  return values;
}

void write_registers(Builder& b, const Registers& to, const std::vector<Expr>& values) {
  const Buffer& buffer = buffer_at(b, to.address);
  const int count = static_cast<int>(values.size());
  if (buffer->scope == Scope::Local) {
    for (int i = 0; i < count; ++i)
      b.emit(Store{buffer, indices_after(b, to.address, to.offset + i), scalar::convert(buffer->dtype, values[i])});
    return;
  }
  RegisterMove move = move_of(b, to);
  move.values = values_for(b, buffer, count);
  move.to_fragment = true;
  for (int i = 0; i < count; ++i) b.emit(Store{move.values, {i}, scalar::convert(buffer->dtype, values[i])});
  b.emit(std::move(move));
}

void warp_mma(Builder& builder, const MmaForm& form, const Registers& a, const Registers& b, const Registers& c,
              const std::optional<Registers>& metadata) {
  require_whole_warps(builder, "T.ptx_mma");
  form.verify(builder.location());
  const WarpMma op{.form = form,
                   .a = read_words(builder, a, form.a_words(), form.operand_word()),
                   .b = read_words(builder, b, form.b_words(), form.operand_word()),
                   .c = read_words(builder, c, form.c_words(), form.result_word()),
                   .metadata = metadata ? read_words(builder, *metadata, 1, kUInt32).front() : Expr(),
                   .results = fresh_words(builder, form.c_words(), form.result_word())};
  builder.emit(op);
  write_words(builder, c, op.results);
}

void load_matrices(Builder& b, const Expr& row, const Expr& offset, int count, bool transposes, const Registers& to) {
  require_whole_warps(b, "T.ptx_ldmatrix");
  if (count != 1 && count != 2 && count != 4) throw b.error("T.ptx_ldmatrix loads 1, 2 or 4 matrices, not {}", count);
  const LoadMatrices op{Region::element(buffer_at(b, row), indices_after(b, row, offset)), transposes,
                        fresh_words(b, count, kUInt32)};
  b.emit(op);
  write_words(b, to, op.results);
}

}  // namespace tileweave::frontend
