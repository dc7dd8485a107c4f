#pragma once

#include "nvidia/codegen/prelude.h"

/// How values are spelled, taken apart and put together.
namespace tileweave::codegen {

Code int_literal(Prelude& prelude, DType type, int64_t value);
Code float_literal(Prelude& prelude, DType type, double value);

/// A C++ cast. To an integer type it wraps, also at 4 bits.
Code c_cast(Prelude& prelude, const Code& value, DType type);
Code reinterpret(Prelude& prelude, const Code& value, DType type);
/// Reinterprets `value` as the C++ type `type_name`, which stands for `type`.
Code bit_cast(Prelude& prelude, const Code& value, const std::string& type_name, DType type);

/// The bits of a value of at most 64, as an unsigned integer.
Code to_bits(Prelude& prelude, const Code& value);
/// The value whose bits are the low ones of the integer `bits`.
Code from_bits(Prelude& prelude, const Code& bits, DType type);

/// `count` lanes from `first`, which is a multiple of `count`. With more than one, `vector` may be evaluated
/// repeatedly.
Code slice(Prelude& prelude, const Code& vector, int first, int count = 1);
/// The vector of the lanes of `parts`, which have one type.
Code concatenate(Prelude& prelude, const std::vector<Code>& parts);
Code broadcast(Prelude& prelude, const Code& value, int lanes);

/// Calls the function `name`, which applies `operation` to `step` lanes of the vector arguments at a time.
Code lanewise(Prelude& prelude, const std::string& name, DType result, const std::vector<Code>& args, int step,
              const std::function<Code(const std::vector<Code>&)>& operation);

/// Calls the function `name`, which is the PTX `instruction` on the bits of `args`.
Code instruction(Prelude& prelude, const std::string& name, std::string_view instruction, DType result,
                 const std::vector<Code>& args);
/// An operand of inline PTX, such as `"r"(x)`; `access` is `=` for an output.
std::string asm_operand(const Code& value, std::string_view access = "");
/// The type in which inline PTX holds a value of `type`.
DType register_type(DType type);

}  // namespace tileweave::codegen
