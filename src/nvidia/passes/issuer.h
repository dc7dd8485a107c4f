#pragma once

#include "nvidia/passes/find_channels.h"

/// The issuer is an added role that starts gemms in tensor memory. It takes their operands from the producer, and hands
/// their sums to the user's threads, so it runs ahead of those by as many runs as the sums have slots:
///
///     producer --operands--> issuer --sums--> the user's threads
///
/// Gemms whose A is in the threads' registers cannot run ahead. They get an issuer of their own, so that they do not
/// hold up the others, and the threads *request* each by handing over its A:
///
///     producer --B--> issuer <--A-- the user's threads
///                            --sums-->
namespace tileweave::nvidia {

/// The tokens of the sums whose gemms an issuer can take over. `unknown` tells what it cannot work out.
std::set<Buffer> find_issued_sums(const CompilationUnit& unit, const passes::RoleAssignment& assignment,
                                  const analysis::Variance& unknown, Remarks& remarks);

/// Adds to `assignment` the issuers for which there is work.
void add_issuers(CompilationUnit& unit, const Strategy& strategy, passes::RoleAssignment& assignment,
                 const analysis::Variance& unknown);

}  // namespace tileweave::nvidia
