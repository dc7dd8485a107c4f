#pragma once

#include "analysis/site.h"

namespace tileweave::passes {

/// Lets one statement reach fragments through shared memory, where every thread can index them freely.
class LayoutConversion {
 public:
  LayoutConversion(analysis::CompilationUnit& unit, const std::set<ir::Buffer>& fragments, const ir::Stmt& user,
                   const analysis::Site& site);

  /// From each fragment to the shared buffer that stands in for it.
  const std::map<ir::Buffer, ir::Buffer>& stand_ins() const { return stand_ins_; }
  /// `user`, which now uses the stand-ins, between the copies that fill them and those that bring changes back.
  ir::Block around(const ir::Stmt& user) const;

 private:
  std::map<ir::Buffer, ir::Buffer> stand_ins_;
  ir::Block before_, after_;
};

}  // namespace tileweave::passes
