#include "ir/parser.h"

#include "ir/async_ops.h"
#include "ir/channel.h"
#include "ir/control.h"
#include "ir/expr_reader.h"
#include "ir/launch_control_ops.h"
#include "ir/manual_ops.h"
#include "ir/matrix_ops.h"
#include "ir/multimem_ops.h"
#include "ir/reducer_ops.h"
#include "ir/remote_ops.h"
#include "ir/row_copy.h"
#include "ir/scale_ops.h"
#include "ir/syntax.h"
#include "ir/tensor_memory_ops.h"
#include "ir/thread_ops.h"
#include "ir/tile_ops.h"
#include "ir/unfold.h"

namespace tileweave::ir {
namespace {

StatementKinds own_kinds() {
  return statement_kinds<For, While, Jump, Assume, Assert,                                                            //
                         Parallel, Copy, Fill, Gemm, Reduce, Unfold,                                                  //
                         Atomic, SyncThreads, SyncGrid, LaunchDependency, WarpExchange, Prefetch, ExternCall, Print,  //
                         Yield, AnnotateMemory, AnnotateThreads, DeclareReducer, DeclareStatic, ReducerStep,          //
                         Wait, Fence, Transfer, BlocksBarrier, MultimemTile, MultimemAccess,                          //
                         Scale, DeclarePrivate, DeclarePart, Collective,                                              //
                         MbarrierInit, MbarrierOp, ClusterBarrier, OneThread, TmaCopy, PeerCopy, AsyncTileCopy,
                         AsyncRunCopy, CopyGroupOp, GemmWait, AsyncProxyFence, RegisterRequest,  //
                         WarpMma, LoadMatrices, RegisterMove, WarpgroupOp,                       //
                         TensorMemoryInit, TensorMemoryLayout, TensorMemoryEnd, AsyncGemm, FactorCopy, GemmCommit,
                         TensorMemoryFence, TensorMemoryAllocation, TensorMemoryMove, TensorMemoryGemm, CancelCluster,
                         CancelQuery,
                         TmaRowCopy,                                                               //
                         AssembleTile, AsyncCopies, AsyncCopyCommit, AsyncCopyWait, RangeBarrier,  //
                         Roles, ChannelReserve, ChannelPublish, ChannelAcquire, ChannelRelease, RoleBarrier>();
}

/// A name means one variable or buffer throughout the text, so that scopes are the verifier's business alone.
class Parser final : public Syntax {
 public:
  Parser(std::string_view text, const std::string& file, const StatementKinds& more) : Syntax(true), in_(text, file) {
    kinds_.insert(more.begin(), more.end());
  }

  void run(const std::function<void(Syntax&)>& rule) {
    for (Scanner ahead = in_; !ahead.accept_line(0, "def ") && line("", true); ahead = in_) declaration();
    rule(*this);
    in_.expect_end();
  }

  bool accept(std::string_view text, bool /*present*/) override { return in_.accept(text); }
  bool line(std::string_view text, bool /*present*/) override { return in_.accept_line(depth_, text); }
  [[noreturn]] void fail() override { in_.fail(); }
  Location here() override { return in_.here(); }

  void leaf(int64_t& number) override { number = in_.integer(); }
  void leaf(std::string& text) override { text = in_.word(); }
  void leaf(Expr& expr) override { expr = reader_.expr(); }
  void leaf(Buffer& buffer) override { buffer = reader_.buffer(reader_.name()); }
  void leaf(Var& var) override { var = reader_.var(reader_.name()); }
  void bind(Var& var) override { var = binding_of(reader_.name()); }

  void parameter(Buffer& tensor, Var& scalar) override {
    const Name name = reader_.name();
    reader_.buffers.contains(name) ? void(tensor = reader_.buffer(name)) : void(scalar = binding_of(name));
  }

  void statements(Block& block) override {
    while (line("", true)) block.push_back(statement());
  }

 private:
  using Name = ExprReader::Name;

  Var variable(const Name& name, DType type) {
    const Var& var = reader_.vars.try_emplace(name, make_var(name.first, type)).first->second;
    if (var->type != type || reader_.buffers.contains(name)) throw name_is_taken(name);
    return var;
  }

  Var binding_of(const Name& name) { return variable(name, in_.accept(":") ? reader_.type() : kInt32); }

  CompileError name_is_taken(const Name& name) {
    return CompileError(here(), "`{}` already means something else", name.first).help("call it `{}#2`", name.first);
  }

  void declaration() {
    const Name name = reader_.name();
    in_.expect(":");
    for (const Scope scope : {Scope::Global, Scope::Shared, Scope::Fragment, Scope::Local}) {
      if (!in_.accept(to_text(scope))) continue;
      const Buffer buffer = buffer_like({.name = name.first, .scope = scope, .declared_at = here()});
      if (reader_.vars.contains(name) || !reader_.buffers.emplace(name, buffer).second) throw name_is_taken(name);
      return;
    }
    variable(name, reader_.type());
  }

  Buffer buffer_like(BufferNode node) {
    node.dtype = reader_.type();
    item(node.shape);
    if (in_.accept("strides")) item(node.strides);
    if (in_.accept("view of")) item(node.view_of);
    if (in_.accept("at")) item(node.pointer);
    node.internal = in_.accept("internal");
    const bool is_in_registers = node.scope != Scope::Global && node.scope != Scope::Shared;
    for (const Expr& size : node.shape) {
      if (is_in_registers && !as_int(size)) throw CompileError(here(), "`{}` is not constant", size);
    }
    if (in_.accept("builtin")) {
      return rank_table_of(node.name == rank_table_of(Family::Peer)->name ? Family::Peer : Family::Shmem);
    }
    if (!in_.accept("respells")) return make_buffer(std::move(node));
    node.serial = reader_.buffer(reader_.name())->serial;
    return Buffer(std::make_shared<BufferNode>(std::move(node)));
  }

  Stmt statement() {
    const Location at = here();
    if (in_.accept("let")) {
      Let let;
      bind(let.var);
      in_.expect("=");
      leaf(let.value);
      return {at, let};
    }
    if (in_.accept("if")) {
      If branch{reader_.expr()};
      nested([&] { statements(branch.then); });
      if (line("else", true)) nested([&] { statements(branch.otherwise); });
      return {at, branch};
    }
    const Name name = reader_.name();
    if (in_.accept("[")) {
      Store store{reader_.buffer(name), reader_.list("]")};
      in_.expect("=");
      leaf(store.value);
      return {at, store};
    }
    if (!kinds_.contains(name.first)) throw CompileError(at, "`{}` is not a statement", name.first);
    return kinds_.at(name.first)(*this);
  }

  Scanner in_;
  ExprReader reader_{in_};
  StatementKinds kinds_ = own_kinds();
};

}  // namespace

void parse(std::string_view text, const std::string& file, const StatementKinds& more,
           const std::function<void(Syntax&)>& rule) {
  Parser(text, file, more).run(rule);
}

Function parse_function(std::string_view text, const std::string& file) {
  Function function;
  parse(text, file, {}, [&](Syntax& s) { spell(s, function); });
  return function;
}

}  // namespace tileweave::ir
