// Images as the distinct patches that each convolution sees, so that each is computed once.
//
// An image is cut into cells, squares as large as the first stride. A patch is then a tuple of the
// numbers of cells, a patch of the next layer a tuple of those of patches, and so on up to the
// image. Equal tuples share a number, wherever and in whichever image they lie.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "network/vector_ops.h"

namespace ecppo::torso {

// The size is a multiple of the stride.
struct Window {
  int size, stride;
};

// [count, height, width, channels]: floats, or bytes that count from 0 to 1.
struct Images {
  const void* data;
  bool are_bytes;
  int count, height, width, channels;
};

// Numbers tuples of words of one length, from 0 on. Number 0 is all zeros.
class Tuples {
 public:
  void Clear(int length);
  // The number of the tuple word(0), word(1) and so on. A kLength above 0 must be its length.
  template <int kLength = 0, class Word>
  int32_t Number(Word word);

  // Whether nearly all tuples were new, so that each later one gets a new number without a search.
  bool gave_up() const { return gave_up_; }
  void GiveUpIfNew();

  int length() const { return length_; }
  int32_t count() const { return count_; }
  const uint32_t* operator[](int32_t number) const { return &words_[int64_t{number} * length_]; }

 private:
  struct Bucket {
    uint32_t hash;
    int32_t number;  // 0 if free.
  };
  template <class Word>
  int32_t Append(int length, Word word);
  void Rehash();

  int length_;
  int32_t count_;
  int64_t searches_;
  bool gave_up_;
  std::vector<uint32_t> words_;
  std::vector<Bucket> buckets_;
};

// What some rows of a PatchIndex consist of. Everything is numbered anew, from 0 and without gaps.
struct PatchSelection {
  // One place of the last convolution's output. Its first patch is the one that most images have.
  struct Place {
    std::vector<int32_t> patches;
    // The images that have another, and which of `patches` that is.
    std::vector<int32_t> images, choices;
  };

  std::vector<int32_t> image_of_row;
  int32_t images;
  std::vector<Place> places;  // None if patches seldom repeat; the images then follow in `parts`.
  // For each convolution, its patches' parts: cells for the first, and else the previous patches.
  std::vector<std::vector<int32_t>> parts;
  std::vector<float> cells;
};

class PatchIndex {
 public:
  // Each window must fit what the one before it leaves.
  void Build(const Images& images, const std::vector<Window>& windows);
  void Select(const int32_t* rows, int count, PatchSelection& selection);

  // The side of a patch of this convolution, in parts.
  int span(size_t layer) const { return grids_[layer].span; }
  int parts_of_patch(size_t layer) const { return levels_[layer + 1].length(); }
  // A cell is `cell_side` rows of so many values.
  int cell_row_size() const { return cell_side_ * images_.channels; }
  int cell_side() const { return cell_side_; }

 private:
  // A convolution's input, in parts.
  struct Grid {
    int height, width, span, stride;
    int places(int side) const { return (side - span) / stride + 1; }
  };
  // Gives new numbers in the order of first use.
  struct Renumbering {
    void Apply(std::vector<int32_t>& numbers);
    void Restart(int32_t old_count);

    std::vector<int32_t> old_numbers, new_numbers;
  };

  void NumberCells(int image, int32_t* numbers);
  void NumberPixels(int image, int32_t* numbers);
  template <int kSpan>
  void NumberPatches(size_t layer);
  void SelectPlaces(const std::vector<int32_t>& images, PatchSelection& selection);
  void ReadCells(const std::vector<int32_t>& numbers, std::vector<float>& cells) const;

  Images images_;
  int cell_side_;
  std::vector<Grid> grids_;
  std::vector<Tuples> levels_;  // Cells, each convolution's patches, and whole images.
  std::vector<int32_t> image_of_row_, lower_, upper_;
  std::vector<uint32_t> cell_;
  std::vector<Entry> non_zeros_;
  Renumbering renumbering_;
};

}  // namespace ecppo::torso
