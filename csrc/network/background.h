// The non-zeros that most rows of a store share, such as a game's walls or bricks.
//
// A first layer is linear, so it can take them once and then only each row's difference from them.
#pragma once

#include <cstdint>
#include <vector>

#include "network/row_store.h"

namespace ecppo {

class Background {
 public:
  // Leaves it empty unless it saves a good share of the store's terms.
  void Find(const RowStore& store);

  SparseRow common() const { return {common_.data(), common_.data() + common_.size()}; }
  // The row with this id, less the common one.
  SparseRow Difference(int32_t id) const {
    return {differences_.data() + starts_[id], differences_.data() + starts_[id + 1]};
  }

 private:
  // Returns how many terms the differences have fewer than the rows.
  int64_t FindCommon(const RowStore& store);

  std::vector<Entry> common_, differences_;
  std::vector<int64_t> starts_;
};

}  // namespace ecppo
