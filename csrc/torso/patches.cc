#include "torso/patches.h"

#include <algorithm>
#include <cstring>

namespace ecppo::torso {
namespace {

constexpr size_t kFirstBuckets = 1024;
// The images that vote on a place's commonest patch. A wrong guess costs only time.
constexpr int kVoters = 15;
constexpr int kFewestSearches = 2048;

}  // namespace

void Tuples::Clear(int length) {
  length_ = length, count_ = 1, searches_ = 0, gave_up_ = false;
  words_.assign(2 * length, 0);
  buckets_.assign(kFirstBuckets, {});
}

void Tuples::GiveUpIfNew() {
  gave_up_ |= searches_ >= kFewestSearches && 10 * int64_t{count_} > 9 * searches_;
}

template <class Word>
inline int32_t Tuples::Append(int length, Word word) {
  const size_t end = (size_t{1} + count_) * length;
  if (words_.size() < end) words_.resize(end + end / 2);
  for (int k = 0; k < length; ++k) words_[end - length + k] = word(k);
  return count_++;
}

template <int kLength, class Word>
inline int32_t Tuples::Number(Word word) {
  const int length = kLength ? kLength : length_;
  if (gave_up_) return Append(length, word);
  ++searches_;
  uint32_t any = 0;
  for (int k = 0; k < length; ++k) any |= word(k);
  if (any == 0) return 0;
  uint64_t sum = 0;
  for (int k = 0; k < length; ++k) sum = (sum << 7 | sum >> 57) + word(k) * 0x9E3779B97F4A7C15u;
  const uint32_t hash = (sum ^ sum >> 31) * 0xD6E8FEB86659FD93u >> 32;
  for (size_t at = hash;; ++at) {
    Bucket& bucket = buckets_[at & (buckets_.size() - 1)];
    if (bucket.number == 0) {
      bucket = {hash, Append(length, word)};
      if (size_t{3} * count_ > buckets_.size()) Rehash();
      return count_ - 1;
    }
    if (bucket.hash != hash) continue;
    const uint32_t* known = (*this)[bucket.number];
    uint32_t difference = 0;
    for (int k = 0; k < length; ++k) difference |= known[k] ^ word(k);
    if (difference == 0) return bucket.number;
  }
}

void Tuples::Rehash() {
  std::vector<Bucket> old(4 * buckets_.size());
  old.swap(buckets_);
  for (const Bucket& moved : old) {
    if (moved.number == 0) continue;
    size_t at = moved.hash;
    while (buckets_[at &= buckets_.size() - 1].number != 0) ++at;
    buckets_[at] = moved;
  }
}

void PatchIndex::Build(const Images& images, const std::vector<Window>& windows) {
  images_ = images, cell_side_ = windows[0].stride;
  grids_ = {
      {images.height / cell_side_, images.width / cell_side_, windows[0].size / cell_side_, 1}};
  for (size_t l = 1; l < windows.size(); ++l) {
    const Grid last = grids_.back();
    grids_.push_back(
        {last.places(last.height), last.places(last.width), windows[l].size, windows[l].stride});
  }
  const Grid& top = grids_.back();
  const int values = cell_side_ * cell_row_size();
  levels_.resize(grids_.size() + 2);
  levels_.front().Clear(images.are_bytes ? (values + 3) / 4 : values);
  for (size_t l = 0; l < grids_.size(); ++l) levels_[l + 1].Clear(span(l) * span(l));
  levels_.back().Clear(top.places(top.height) * top.places(top.width));

  lower_.resize(grids_[0].height * grids_[0].width);
  upper_.resize(lower_.size());
  image_of_row_.resize(images.count);
  cell_.assign(levels_.front().length(), 0);
  const bool by_pixels = cell_side_ == 1 && !images.are_bytes;
  for (int image = 0; image < images.count; ++image) {
    by_pixels ? NumberPixels(image, lower_.data()) : NumberCells(image, lower_.data());
    for (size_t l = 0; l < grids_.size(); ++l, lower_.swap(upper_)) {
      span(l) == 3 ? NumberPatches<3>(l) : span(l) == 2 ? NumberPatches<2>(l) : NumberPatches<0>(l);
    }
    image_of_row_[image] = levels_.back().Number([&](int k) -> uint32_t { return lower_[k]; });
    for (size_t l = 0; l + 1 < levels_.size(); ++l) levels_[l].GiveUpIfNew();
  }
}

// A kSpan above 0 is the layer's, and lets the compiler unroll.
template <int kSpan>
void PatchIndex::NumberPatches(size_t layer) {
  const Grid grid = grids_[layer];
  const int span = kSpan ? kSpan : grid.span;
  std::vector<int> offsets(kSpan ? 0 : span * span);
  for (size_t k = 0; k < offsets.size(); ++k) offsets[k] = k / span * grid.width + k % span;
  Tuples& patches = levels_[layer + 1];
  int32_t* numbers = upper_.data();
  for (int y = 0; y + span <= grid.height; y += grid.stride) {
    for (int x = 0; x + span <= grid.width; x += grid.stride) {
      const int32_t* corner = &lower_[y * grid.width + x];
      *numbers++ = patches.Number<kSpan * kSpan>([&](int k) -> uint32_t {
        return corner[kSpan ? k / span * grid.width + k % span : offsets[k]];
      });
    }
  }
}

void PatchIndex::NumberCells(int image, int32_t* numbers) {
  const int64_t pixel = images_.channels * (images_.are_bytes ? 1 : sizeof(float));
  const int64_t line = images_.width * pixel, run = cell_side_ * pixel;
  const char* pixels = static_cast<const char*>(images_.data) + line * images_.height * image;
  uint32_t* words = cell_.data();
  for (int y = 0; y < grids_[0].height; ++y, pixels += cell_side_ * line) {
    for (int x = 0; x < grids_[0].width; ++x) {
      for (int i = 0; i < cell_side_; ++i) {
        std::memcpy(reinterpret_cast<char*>(words) + i * run, pixels + i * line + x * run, run);
      }
      *numbers++ = levels_.front().Number([&](int k) { return words[k]; });
    }
  }
}

// Cells of one pixel of floats. A grid world's are mostly empty.
void PatchIndex::NumberPixels(int image, int32_t* numbers) {
  const int channels = images_.channels, size = lower_.size() * channels;
  const float* values = static_cast<const float*>(images_.data) + int64_t{size} * image;
  non_zeros_.resize(size);
  const Entry* end = BestVectorOps().list_non_zeros(values, size, non_zeros_.data());
  std::fill_n(numbers, lower_.size(), 0);
  for (const Entry* entry = non_zeros_.data(); entry != end; ++entry) {
    const int pixel = entry->index / channels;
    if (numbers[pixel] != 0) continue;
    numbers[pixel] = levels_.front().Number([&](int k) {
      uint32_t word;
      std::memcpy(&word, values + pixel * channels + k, sizeof word);
      return word;
    });
  }
}

void PatchIndex::Renumbering::Restart(int32_t old_count) {
  for (const int32_t old : old_numbers) new_numbers[old] = -1;
  old_numbers.clear();
  if (new_numbers.size() < static_cast<size_t>(old_count)) new_numbers.resize(old_count, -1);
}

// Without branches, which would be mispredicted.
void PatchIndex::Renumbering::Apply(std::vector<int32_t>& numbers) {
  int32_t count = old_numbers.size();
  old_numbers.resize(count + numbers.size());
  int32_t *olds = old_numbers.data(), *news = new_numbers.data();
  for (int32_t& number : numbers) {
    const int32_t old = olds[count] = number, known = news[old], is_new = known < 0;
    number = news[old] = known + (-is_new & (count + 1));
    count += is_new;
  }
  old_numbers.resize(count);
}

void PatchIndex::Select(const int32_t* rows, int count, PatchSelection& selection) {
  selection.image_of_row.resize(count);
  for (int i = 0; i < count; ++i) selection.image_of_row[i] = image_of_row_[rows[i]];
  renumbering_.Restart(levels_.back().count());
  renumbering_.Apply(selection.image_of_row);
  selection.images = renumbering_.old_numbers.size();
  const bool by_places = !levels_[grids_.size()].gave_up();
  if (by_places) {
    SelectPlaces(std::vector(renumbering_.old_numbers), selection);
    renumbering_.Restart(levels_[grids_.size()].count());
    for (PatchSelection::Place& place : selection.places) renumbering_.Apply(place.patches);
  } else {
    selection.places.clear();
  }
  selection.parts.resize(grids_.size() + !by_places);
  for (size_t l = selection.parts.size(); l-- > 0;) {
    const Tuples& patches = levels_[l + 1];
    std::vector<int32_t>& parts = selection.parts[l];
    parts.resize(renumbering_.old_numbers.size() * patches.length());
    int32_t* next = parts.data();
    for (const int32_t patch : renumbering_.old_numbers) {
      next = std::copy_n(patches[patch], patches.length(), next);
    }
    renumbering_.Restart(levels_[l].count());
    renumbering_.Apply(parts);
  }
  ReadCells(renumbering_.old_numbers, selection.cells);
}

// It leaves the places' patches with the index's numbers.
void PatchIndex::SelectPlaces(const std::vector<int32_t>& images, PatchSelection& selection) {
  const Tuples& wholes = levels_.back();
  const int32_t count = images.size();
  selection.places.resize(wholes.length());
  for (int p = 0; p < wholes.length(); ++p) {
    PatchSelection::Place& place = selection.places[p];
    int32_t commonest = 0;  // By Boyer and Moore's vote.
    for (int i = 0, lead = 0; i < std::min(count, kVoters); ++i) {
      if (lead == 0) commonest = wholes[images[i]][p];
      lead += static_cast<int32_t>(wholes[images[i]][p]) == commonest ? 1 : -1;
    }
    place.images.resize(count);
    place.choices.resize(count);
    int32_t others = 0, *owners = place.images.data(), *choices = place.choices.data();
    const uint32_t* column = wholes[0] + p;
    for (int64_t i = 0, length = wholes.length(); i < count; ++i) {
      const int32_t patch = column[images[i] * length];
      owners[others] = i, choices[others] = patch;
      others += patch != commonest;
    }
    place.images.resize(others);
    place.choices.resize(others);
    place.patches = {commonest};
    renumbering_.Restart(levels_[grids_.size()].count());
    renumbering_.Apply(place.patches);
    renumbering_.Apply(place.choices);
    place.patches = renumbering_.old_numbers;
  }
}

void PatchIndex::ReadCells(const std::vector<int32_t>& numbers, std::vector<float>& cells) const {
  const int size = cell_side_ * cell_row_size();
  cells.resize(numbers.size() * size);
  float* values = cells.data();
  for (const int32_t number : numbers) {
    const uint32_t* words = levels_.front()[number];
    if (images_.are_bytes) {
      const auto* bytes = reinterpret_cast<const uint8_t*>(words);
      for (int k = 0; k < size; ++k) values[k] = bytes[k] * (1.0f / 255);
    } else {
      std::memcpy(values, words, size * sizeof(float));
    }
    values += size;
  }
}

}  // namespace ecppo::torso
