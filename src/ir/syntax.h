#pragma once

#include "ir/function.h"

/// The rules that the printer and the parser share. docs/testing.md describes the text form.
namespace tileweave::ir {

void spell(Syntax& s, Function& function);

bool is_word_part(char c);
/// A word as it is; anything else in quotes, so that no text can pass for structure.
std::string quoted_if_needed(const std::string& text);

}  // namespace tileweave::ir
