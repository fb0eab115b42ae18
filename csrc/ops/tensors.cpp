#include "ops/tensors.h"

#include <torch/csrc/stable/ops.h>

namespace tr8 {
namespace {

struct Type {
  ScalarType scalar_type;
  const char* name;
};

// In the order of Format, then others that callers are likely to hold.
constexpr Type kTypes[] = {
    {ScalarType::Char, "int8"},
    {ScalarType::Float8_e4m3fn, "float8_e4m3fn"},
    {ScalarType::Float8_e5m2, "float8_e5m2"},
    {ScalarType::Float8_e8m0fnu, "float8_e8m0fnu"},
    {ScalarType::Half, "float16"},
    {ScalarType::BFloat16, "bfloat16"},
    {ScalarType::Float, "float32"},
    {ScalarType::Int, "int32"},
    {ScalarType::Byte, "uint8"},
    {ScalarType::Long, "int64"},
    {ScalarType::Double, "float64"},
};

constexpr int kSmallestBlockShift = 5;

// log2 of the block that makes `blocks` out of `size`; 0 too where one block is the whole axis.
std::optional<int> block_shift(int64_t size, int64_t blocks) {
  if (blocks == size || blocks == 1) return 0;
  if (blocks == 0 || blocks > size) return std::nullopt;
  const int shift = std::max(kSmallestBlockShift, ceil_log2(ceil_div(size, blocks)));
  return ceil_div(size, int64_t{1} << shift) == blocks ? std::optional(shift) : std::nullopt;
}

}  // namespace

ScalarType scalar_type_of(Format format) { return kTypes[static_cast<int>(format)].scalar_type; }

std::ostream& operator<<(std::ostream& stream, Format format) {
  return stream << kTypes[static_cast<int>(format)].name;
}

Format format_of(const char* name, ScalarType type, Formats allowed) {
  if (const auto found = std::ranges::find(allowed, type, scalar_type_of); found != allowed.end()) return *found;
  std::ostringstream list;
  for (const Format& format : allowed)
    list << (&format == allowed.data() ? "" : &format == &allowed.back() ? " or " : ", ") << format;
  const Type* known = std::ranges::find(kTypes, type, &Type::scalar_type);
  refuse(name, " is ", known == std::end(kTypes) ? torch::headeronly::toString(type) : known->name, ", but must be ",
         list.str());
}

std::ostream& operator<<(std::ostream& stream, const Shape& shape) {
  stream << '[';
  for (size_t axis = 0; axis < shape.size(); ++axis) stream << (axis == 0 ? "" : ", ") << shape[axis];
  return stream << ']';
}

Array array_of(const char* name, const Tensor& tensor, Formats allowed) {
  Array array{.format = format_of(name, tensor.scalar_type(), allowed)};
  const Shape shape(tensor);
  const auto strides = tensor.strides();
  require(shape.size() <= kMaxRank, name, " has ", shape.size(), " axes, but may have ", kMaxRank);
  for (size_t axis = 0, padded = kMaxRank - shape.size(); axis < shape.size(); ++axis, ++padded) {
    require(shape[axis] <= kMaxSize, name, " has shape ", shape, ", but an axis may have ", kMaxSize, " elements");
    array.sizes[padded] = shape[axis];
    array.strides[padded] = shape[axis] == 1 ? 0 : strides[axis] * size_of(array.format);
  }
  if (array.empty()) return array;
  int64_t storage_bytes = 0;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_storage_size(tensor.get(), &storage_bytes));
  const int64_t offset = tensor.storage_offset() * size_of(array.format);
  require(offset + array.extent() <= storage_bytes, name, " has shape ", shape, ", but its storage has been cut to ",
          storage_bytes, " bytes");
  array.data = static_cast<char*>(const_cast<void*>(tensor.const_data_ptr()));
  array.storage_end = array.data - offset + storage_bytes;
  return array;
}

Tensor tensor_over(const Array& array, const torch::stable::Device& device) {
  Axes strides = array.strides;
  for (int64_t& stride : strides) stride /= size_of(array.format);
  return torch::stable::from_blob(array.data, array.sizes, strides, device, scalar_type_of(array.format));
}

void fit_scale(const char* name, Array& scale, const Shape& scale_shape, const Array& operand,
               const Shape& operand_shape) {
  const std::optional<int> row_shift = block_shift(operand.rows(), scale.rows());
  const std::optional<int> col_shift = block_shift(operand.cols(), scale.cols());
  bool batch_fits = true;
  for (int axis = 0; axis < kBatchAxes; ++axis)
    batch_fits &= scale.sizes[axis] == 1 || scale.sizes[axis] == operand.sizes[axis];
  if (!row_shift || !col_shift || !batch_fits) {
    refuse(name, " has shape ", scale_shape, ", which does not fit its operand's ", operand_shape,
           ": each axis must be 1, the operand's, or (for the last two) that divided by a power of two from 32 and "
           "rounded up");
  }
  scale.row_shift = *row_shift;
  scale.col_shift = *col_shift;
}

}  // namespace tr8
