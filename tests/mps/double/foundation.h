// The double's own ways into the few Foundation classes that Metal's interface is written in.
#pragma once

#import <Foundation/Foundation.h>

#include <vector>

#include "double.h"

namespace test_double {

NSError* make_error(const std::string& description);
std::vector<long> integers_of(NSArray<NSNumber*>* numbers);
NSArray<NSNumber*>* numbers_of(const std::vector<long>& integers);
// In the reverse of the order in which they were added, since a dictionary promises none.
NSArray* keys_of(NSDictionary* dictionary);

}  // namespace test_double
