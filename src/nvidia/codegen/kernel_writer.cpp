#include "nvidia/codegen/kernel_writer.h"

#include <algorithm>

#include "ir/control.h"
#include "ir/visit.h"
#include "nvidia/codegen/atomics.h"
#include "nvidia/codegen/expr_writer.h"
#include "nvidia/codegen/local_buffers.h"
#include "nvidia/codegen/thread_ops.h"
#include "nvidia/codegen/values.h"
#include "support/math.h"

namespace tileweave::codegen {
namespace {

using ir::Block;
using ir::Expr;
using ir::Stmt;

constexpr std::string_view kTensorMap = "struct alignas(64) TensorMap { unsigned long long opaque[16]; };";

/// What a kernel's body uses of the things that are declared ahead of it.
struct Uses {
  explicit Uses(const Block& body) {
    ir::walk(body, [&](const Stmt& stmt) {
      asserts = asserts || stmt.is<ir::Assert>();
      if (const auto* store = stmt.as<ir::Store>()) {
        const ir::Buffer& storage = *pointers.insert(storage_of(store->buffer)).first;
        if (store->value->type.bits() == 4 && storage->scope != ir::Scope::Local) contended.insert(storage);
      }
      if (const auto* atomic = stmt.as<ir::Atomic>()) pointers.insert(storage_of(atomic->buffer));
      ir::for_each_expr(stmt, [&](const Expr& root) {
        ir::walk(root, [&](const Expr& part) {
          if (part->var) variables.insert(part->var);
          if (part->buffer) (part->op == ir::Op::SharedAddress ? addresses : pointers).insert(storage_of(part->buffer));
        });
      });
    });
  }

  std::set<ir::Var> variables;
  std::set<ir::Buffer> pointers, addresses, contended;
  bool asserts = false;
};

class KernelWriter {
 public:
  KernelWriter(Module& module, const ir::ThreadKernel& kernel)
      : module_(module), prelude_(module.prelude), kernel_(kernel), locals_(place_local_buffers(kernel.body)) {}

  void write(const std::string& entry) {
    const size_t mark = module_.names.mark();
    begin_statement({.at = kernel_.at});
    signature(entry);
    ++depth_;
    hardware_indices();
    shared_memory();
    --depth_;
    block(kernel_.body);
    line("}");
    module_.names.release(mark);
  }

 private:
  void begin_statement(EmittedStatement statement) {
    module_.source.statements.push_back(std::move(statement));
    current_ = module_.source.statements.size();
  }

  void line(const std::string& text) {
    const std::string indented = std::string(2 * depth_, ' ') + text + '\n';
    module_.source.text += indented;
    module_.source.annotated_text += format("#line {} {}\n{}", current_, line_file_, indented);
  }

  /// Names `var` until the end of the current block, and gives its type and name.
  std::string bind(const ir::Var& var, const std::string& type = "") {
    const std::string name = module_.names.claim(var->name);
    shadowed_.emplace_back(var, exprs_.rename(var, name));
    return format("{} {}", type.empty() ? prelude_.type(var->type) : type, name);
  }

  void define(const ir::Var& var, const Code& value) {
    if (!var) return line(value.text + ";");
    line(format("{} = {};", bind(var, var->type.is_handle() ? "void* const" : "const " + prelude_.type(var->type)),
                value));
  }

  void signature(const std::string& entry) {
    std::vector<std::string> parameters;
    for (const ir::Var& map : kernel_.tensor_maps) {
      prelude_.define("TensorMap", kTensorMap);
      parameters.push_back(bind(map, "const __grid_constant__ tw::TensorMap"));
    }
    for (const auto& [buffer, written, restricted] : kernel_.tensors) {
      const std::string name = module_.names.claim(buffer->name);
      const std::string type = prelude_.type(buffer->dtype);
      const bool is_const = !written && !buffer->dtype.is_handle();
      exprs_.declare(buffer, {.name = name, .dtype = buffer->dtype, .is_const = is_const, .may_alias = !restricted});
      parameters.push_back(
          format("{}{}*{} {}", is_const ? "const " : "", type, restricted ? " __restrict__" : "", name));
    }
    for (const ir::Var& scalar : kernel_.scalars) parameters.push_back(bind(scalar));
    if (uses_.asserts) parameters.push_back("unsigned* " + (error_record_ = module_.names.claim("error_record")));

    const std::string blocks = kernel_.min_blocks_per_sm > 0 ? format(", {}", kernel_.min_blocks_per_sm) : "";
    const std::string bounds = kernel_.threads > 0 ? format(" __launch_bounds__({}{})", kernel_.threads, blocks) : "";
    line(format("extern \"C\" __global__ void{} {}({}", bounds, entry, parameters.empty() ? ") {" : ""));
    for (size_t i = 0; i < parameters.size(); ++i)
      line("    " + parameters[i] + (i + 1 < parameters.size() ? "," : ") {"));
  }

  void hardware_indices() {
    for (const auto& [vars, name] :
         {std::pair(kernel_.block_index, "blockIdx"), std::pair(kernel_.thread_index, "threadIdx"),
          std::pair(kernel_.grid_size, "gridDim")}) {
      for (size_t axis = 0; axis < vars.size(); ++axis) {
        if (vars[axis] && uses_.variables.contains(vars[axis]))
          define(vars[axis], {format("{}.{}", name, std::string(1, "xyz"[axis]))});
      }
    }
  }

  void shared_memory() {
    if (kernel_.shared.empty()) return;
    const std::string memory = module_.names.claim("shared_memory");
    const std::string start = module_.names.claim("shared_address");
    line(format("extern __shared__ __align__(1024) unsigned char {}[];", memory));
    if (!uses_.addresses.empty()) line(format("const unsigned {} = __cvta_generic_to_shared({});", start, memory));
    for (const auto& [buffer, fixed, shift] : kernel_.shared) {
      const std::string offset = shift && !is_int(shift, 0) ? format("({})", exprs_.write(cast(kInt32, shift + fixed)))
                                                            : std::to_string(fixed);
      Storage storage{.dtype = buffer->dtype};
      if (uses_.pointers.contains(storage_of(buffer))) {
        storage.name = module_.names.claim(buffer->name);
        const std::string type = prelude_.type(buffer->dtype);
        line(format("{}* const {} = ({}*)({} + {});", type, storage.name, type, memory, offset));
      }
      if (uses_.addresses.contains(storage_of(buffer))) {
        storage.shared_address = module_.names.claim(buffer->name + "_address");
        line(format("const unsigned {} = {} + {};", storage.shared_address, start, offset));
      }
      exprs_.declare(buffer, std::move(storage));
    }
  }

  void declare(const LocalBuffer& local) {
    const ir::Buffer& buffer = local.storage;
    const DType dtype = buffer->dtype;
    const std::string name = module_.names.claim(buffer->name);
    exprs_.declare(buffer, {.name = name, .dtype = dtype, .is_scalar = local.is_scalar});
    if (local.is_scalar) return line(format("{} {};", prelude_.type(dtype), name));
    const int64_t count = dtype.bytes(product(constants_of(buffer->shape))) / dtype.bytes();
    const std::string aligned = local.alignment > alignment_of(dtype) ? format("alignas({}) ", local.alignment) : "";
    line(format("{}{} {}[{}];", aligned, prelude_.type(dtype), name, std::max<int64_t>(count, 1)));
  }

  /// Calls `write`, and ends the life of the names that it gave.
  template <class Write>
  void scoped(const Write& write) {
    const size_t mark = module_.names.mark();
    const size_t outer = shadowed_.size();
    write();
    for (; shadowed_.size() > outer; shadowed_.pop_back())
      exprs_.rename(shadowed_.back().first, shadowed_.back().second);
    module_.names.release(mark);
  }

  void block(const Block& statements) {
    const size_t owner = current_;
    ++depth_;
    scoped([&] {
      for (const Stmt& stmt : statements) statement(stmt);
    });
    --depth_;
    current_ = owner;
  }

  void enter(const Stmt& stmt) {
    EmittedStatement entry{.at = stmt.location()};
    for (const ir::Buffer& buffer : own_buffers(stmt)) {
      const std::string& name = storage_of(buffer)->name;
      auto& names = entry.shared_buffers;
      if (buffer->scope == ir::Scope::Shared && std::ranges::find(names, name) == names.end()) names.push_back(name);
    }
    begin_statement(std::move(entry));
    for (auto [local, end] = locals_.equal_range(statements_++); local != end; ++local) declare(local->second);
  }

  template <class... Kinds>
  bool dispatch(const Stmt& stmt) {
    return ((stmt.is<Kinds>() && (emit(*stmt.as<Kinds>()), true)) || ...);
  }

  void statement(const Stmt& stmt) {
    enter(stmt);
    try {
      if (!dispatch<ir::Let, ir::Store, ir::If, ir::For, ir::While, ir::Jump, ir::Assert, ir::Invoke, ir::Atomic,
                    ir::SyncThreads, ir::WarpExchange, ir::Prefetch, ir::ExternCall, ir::Print>(stmt)) {
        throw InternalError(format("a `{}` statement from {} was not lowered", stmt.name(), stmt.location()));
      }
    } catch (CompileError& error) {
      error.locate_if_unknown(stmt.location());
      throw;
    }
  }

  void emit(const ir::Let& let) { define(let.var, exprs_.write(let.value)); }

  void emit(const ir::Store& store) { line(exprs_.store(store.buffer, store.indices, exprs_.write(store.value))); }

  void emit(const ir::If& first) {
    const ir::If* branch = &first;
    line(format("if ({}) {{", exprs_.write(branch->condition)));
    block(branch->then);
    while (branch->otherwise.size() == 1 && branch->otherwise[0].is<ir::If>() && !locals_.contains(statements_)) {
      enter(branch->otherwise[0]);
      branch = branch->otherwise[0].as<ir::If>();
      line(format("}} else if ({}) {{", exprs_.write(branch->condition)));
      block(branch->then);
    }
    if (!branch->otherwise.empty()) {
      line("} else {");
      block(branch->otherwise);
    }
    line("}");
  }

  void emit(const ir::For& loop) {
    if (loop.unroll_factor > 0) {
      line(format("#pragma unroll {}", loop.unroll_factor));
    } else if (loop.kind == ir::LoopKind::Unrolled) {
      line("#pragma unroll");
    }
    Code extent = exprs_.write(loop.extent);
    scoped([&] {
      std::string start = bind(loop.var) + " = 0";
      const Code counter = exprs_.write(loop.var);
      if (ir::has_load(loop.extent)) {
        const std::string end = module_.names.claim(counter.text + "_end");
        start += format(", {} = {}", end, extent);
        extent = {end};
      }
      line(format("for ({}; {}; ++{}) {{", start, infix(counter, "<", extent, kBool), counter));
      block(loop.body);
    });
    line("}");
  }

  void emit(const ir::While& loop) {
    line(format("while ({}) {{", exprs_.write(loop.condition)));
    block(loop.body);
    line("}");
  }

  void emit(const ir::Jump& jump) {
    line(jump.kind == ir::Jump::Kind::Break      ? "break;"
         : jump.kind == ir::Jump::Kind::Continue ? "continue;"
                                                 : "return;");
  }

  void emit(const ir::Assert& check) {
    auto& assertions = module_.source.assertions;
    assertions.push_back({check.message, module_.source.statements.back().at});
    const Code fails = exprs_.write(ir::logical_not(check.condition));
    line(format("if ({}) {}", fails, failure_statement(prelude_, error_record_, assertions.size())));
  }

  void emit(const ir::Invoke& invoke) {
    const std::string& definition = invoke.function->definition;
    if (definition.find("TensorMap") != std::string::npos) prelude_.define("TensorMap", kTensorMap);
    prelude_.define(definition, definition);
    const std::string arguments = invoke.template_args.empty() ? "" : format("<{}>", join(invoke.template_args));
    define(invoke.result, call("tw::" + invoke.function->name + arguments, exprs_.write(invoke.args), kHandle));
  }

  void emit(const ir::Atomic& atomic) {
    std::vector<Code> args{exprs_.address(atomic.buffer, atomic.indices)};
    if (atomic.value) args.push_back(exprs_.write(atomic.value));
    if (atomic.expected) args.push_back(exprs_.write(atomic.expected));
    define(atomic.result, atomic_call(prelude_, atomic, atomic.type(), args));
  }

  void emit(const ir::SyncThreads& sync) {
    TW_INVARIANT(sync.id && sync.count);
    if (is_int(sync.id, 0) && is_int(sync.count, kernel_.threads) && !sync.arrive_only) return line("__syncthreads();");
    const auto operand = [&](const Expr& value) { return exprs_.write(ir::cast(kInt32, value)); };
    line(barrier_statement(operand(sync.id), operand(sync.count), sync.arrive_only));
  }

  void emit(const ir::WarpExchange& exchange) {
    std::vector<Code> args;
    for (const Expr& arg : {exchange.mask, exchange.value, exchange.lane, exchange.width}) {
      if (arg) args.push_back(exprs_.write(arg));
    }
    define(exchange.result, warp_exchange(prelude_, exchange.kind, args));
  }

  void emit(const ir::Prefetch& prefetch) {
    line(prefetch_statement(prelude_, prefetch.cache, exprs_.write(prefetch.address)));
  }

  void emit(const ir::ExternCall& call) {
    ExternCode& code = module_.extern_code;
    std::vector<Code> args;
    args.reserve(call.args.size());
    for (const Expr& arg : call.args) {
      args.push_back(arg->op == ir::Op::AddressOf
                         ? exprs_.address(arg->buffer, arg->args, code.type(prelude_, arg->buffer->dtype))
                         : code.argument(prelude_, exprs_.write(arg)));
    }
    define(call.result, code.call(prelude_, call.callee, args, call.result ? &call.result->type : nullptr));
  }

  void emit(const ir::Print& print) {
    for (const std::string& text : print_statements(prelude_, print.texts, exprs_.write(print.values))) line(text);
  }

  Module& module_;
  Prelude& prelude_;
  const ir::ThreadKernel& kernel_;
  const std::multimap<size_t, LocalBuffer> locals_;
  const std::string line_file_ = string_literal(module_.options.line_file);
  const Uses uses_{kernel_.body};
  ExprWriter exprs_{prelude_, uses_.contended};
  std::vector<std::pair<ir::Var, std::string>> shadowed_;  // The names to restore at the ends of the open blocks.
  std::string error_record_;
  size_t statements_ = 0;  // Entered so far.
  size_t current_ = 0;     // The line number that the next lines carry.
  size_t depth_ = 0;
};

}  // namespace

void write_kernel(Module& module, const ir::ThreadKernel& kernel, const std::string& entry) {
  KernelWriter(module, kernel).write(entry);
}

}  // namespace tileweave::codegen
