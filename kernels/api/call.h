// The four operations as plain data, shared by the C ABI, the C++ API and the GPU kernels.
//
// A call only points at memory: host memory for the CPU, device memory for a CUDA launch. Sizes and
// strides count elements. docs/semantics.md says what each operation computes.
#ifndef LOGITD_KERNELS_API_CALL_H_
#define LOGITD_KERNELS_API_CALL_H_

// NOLINTBEGIN(modernize-*): this header is also C.
#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
#define LOGITD_DEFAULT(...) = {__VA_ARGS__}
#else
#define LOGITD_DEFAULT(...)
#endif

enum {
  LOGITD_MAX_ROWS = 65536,
  LOGITD_MAX_COLUMNS = 4194304,
  LOGITD_MAX_DRAWS = 1024,
  LOGITD_MAX_TOP_LOGPROBS = 1024,
  LOGITD_MAX_TOP_K = 65536,  // Of the TopK operation; the top_k filter has no limit.
};

typedef enum LogitdDtype { LOGITD_F32, LOGITD_F16, LOGITD_BF16 } LogitdDtype;

// When several apply, INVALID wins over NAN, and NAN over EMPTY.
typedef enum LogitdRowStatus {
  LOGITD_ROW_OK,
  LOGITD_ROW_INVALID,
  LOGITD_ROW_NAN,
  LOGITD_ROW_EMPTY,
} LogitdRowStatus;

typedef enum LogitdOrder {
  LOGITD_ORDER_DEFAULT,
  LOGITD_ORDER_MIN_P_FIRST,
  LOGITD_ORDER_JOINT,
  LOGITD_ORDER_TEMPERATURE_LAST,
} LogitdOrder;

typedef enum LogitdLogprobMode {
  LOGITD_LOGPROBS_RAW,
  LOGITD_LOGPROBS_UNTRUNCATED,
  LOGITD_LOGPROBS_PROCESSED,
} LogitdLogprobMode;

typedef enum LogitdFilterValues {
  LOGITD_VALUES_UNSPECIFIED,  // As ORIGINAL, but refused with a bias, a penalty or T != 1.
  LOGITD_VALUES_ORIGINAL,
  LOGITD_VALUES_PROCESSED,
} LogitdFilterValues;

typedef struct LogitdMatrix {
  const void* data LOGITD_DEFAULT();
  int64_t rows LOGITD_DEFAULT();
  int64_t columns LOGITD_DEFAULT();
  int64_t row_stride LOGITD_DEFAULT();  // 0 repeats one row.
  int32_t dtype LOGITD_DEFAULT();       // A LogitdDtype.
} LogitdMatrix;

// An array of int32, or of int64 when `wide`, so that callers need not convert theirs.
typedef struct LogitdInts {
  const void* data LOGITD_DEFAULT();
  bool wide LOGITD_DEFAULT();
} LogitdInts;

typedef struct LogitdIntsOut {
  void* data LOGITD_DEFAULT();
  bool wide LOGITD_DEFAULT();
} LogitdIntsOut;

// A parameter. Row i takes rows[i] if `rows` is given and `present` is null or present[i] != 0;
// otherwise it takes the request's `value`.
typedef struct LogitdReal {
  float value LOGITD_DEFAULT();
  const float* rows LOGITD_DEFAULT();
  const uint8_t* present LOGITD_DEFAULT();
  bool indirect LOGITD_DEFAULT();  // rows[0] is the request's value, read when the call runs.
} LogitdReal;

// As LogitdReal. Seeds, offsets and streams use all 64 bits.
typedef struct LogitdInteger {
  int64_t value LOGITD_DEFAULT();
  LogitdInts rows LOGITD_DEFAULT();
  const uint8_t* present LOGITD_DEFAULT();
  bool indirect LOGITD_DEFAULT();
} LogitdInteger;

// A list of token IDs for each row, inside one flat array. Row i's list begins at starts[i], or
// at i * row_stride without `starts`, and holds lengths[i] IDs, or max_length without `lengths`.
// So `given`, `ids`, `size` and max_length = size alone make one list for the whole request.
typedef struct LogitdLists {
  bool given LOGITD_DEFAULT();
  LogitdInts ids LOGITD_DEFAULT();
  int64_t size LOGITD_DEFAULT();        // Of `ids`, and of `biases` or `counts`.
  int64_t max_length LOGITD_DEFAULT();  // Sizes scratch and outputs; a longer row is INVALID.
  int64_t row_stride LOGITD_DEFAULT();
  LogitdInts starts LOGITD_DEFAULT();
  LogitdInts lengths LOGITD_DEFAULT();
  const uint8_t* present
  LOGITD_DEFAULT();                      // 0 where a row has no list, as opposed to an empty one.
  const float* biases LOGITD_DEFAULT();  // For logit_bias, whose IDs are distinct in a list.
  LogitdInts counts LOGITD_DEFAULT();    // Optional for output_ids: how often each ID occurred.
} LogitdLists;

// Token t is bit t % 32 of word t / 32. Without `index`, `masks` is 0, 1 (for all rows) or the
// number of rows. With it, row i uses mask index[i], or none for -1.
typedef struct LogitdBitmask {
  const int32_t* words LOGITD_DEFAULT();
  int64_t masks LOGITD_DEFAULT();
  int64_t width LOGITD_DEFAULT();
  int64_t row_stride LOGITD_DEFAULT();
  LogitdInts index LOGITD_DEFAULT();
} LogitdBitmask;

// What turns a row of logits into a distribution. In Verify, `bitmask` goes by row of logits and
// all else by chain. Both lists of a pair apply: usually the request's and the rows' own.
typedef struct LogitdShaping {
  int64_t vocab_size LOGITD_DEFAULT();  // 0 for all columns.
  LogitdBitmask bitmask LOGITD_DEFAULT();
  LogitdReal temperature LOGITD_DEFAULT(1.0F);
  LogitdInteger top_k LOGITD_DEFAULT();
  LogitdReal top_p LOGITD_DEFAULT(1.0F);
  LogitdReal min_p LOGITD_DEFAULT();
  LogitdInteger order LOGITD_DEFAULT();  // A LogitdOrder.
  LogitdReal repetition_penalty LOGITD_DEFAULT(1.0F);
  LogitdReal frequency_penalty LOGITD_DEFAULT();
  LogitdReal presence_penalty LOGITD_DEFAULT();
  LogitdLists allowed_token_ids[2] LOGITD_DEFAULT();
  LogitdLists banned_token_ids[2] LOGITD_DEFAULT();
  LogitdLists logit_bias[2] LOGITD_DEFAULT();
  LogitdLists prompt_ids LOGITD_DEFAULT();
  LogitdBitmask prompt_mask LOGITD_DEFAULT();  // Unites with prompt_ids.
  LogitdLists output_ids LOGITD_DEFAULT();
} LogitdShaping;

// Row i uses its own stream if it has one, else 0 if it has its own seed, else the request's + i.
typedef struct LogitdSeeding {
  LogitdInteger seed LOGITD_DEFAULT();
  LogitdInteger offset LOGITD_DEFAULT();
  LogitdInteger stream LOGITD_DEFAULT();
} LogitdSeeding;

// Optional outputs, by slot: a row of Sample, or a position of Verify. An output whose pointer is
// null is not computed. Every element of the others is written: where a row fails, or asks for
// less than the width, IDs are -1, logprobs -inf, and ranks, entropy and sizes 0.
typedef struct LogitdDetails {
  LogitdInteger logprobs LOGITD_DEFAULT(-1);  // -1: none. N: the drawn tokens' and the top N.
  LogitdInteger logprob_mode LOGITD_DEFAULT();
  LogitdLists logprob_token_ids LOGITD_DEFAULT();
  LogitdInteger entropy LOGITD_DEFAULT();     // 0 or 1.
  LogitdInteger kept_cap LOGITD_DEFAULT(-1);  // -1: none. A larger kept set gives only its size.
  int64_t top_width LOGITD_DEFAULT();         // A row that asks for more is INVALID.
  int64_t kept_width LOGITD_DEFAULT();        // Likewise.

  float* token_logprobs LOGITD_DEFAULT();  // [slots, draws]
  int32_t* ranks LOGITD_DEFAULT();         // [slots, draws]; given with token_logprobs.
  LogitdIntsOut top_ids LOGITD_DEFAULT();  // [slots, top_width]
  float* top_logprobs LOGITD_DEFAULT();    // [slots, top_width]; given with top_ids.
  float* named_logprobs LOGITD_DEFAULT();  // [slots, logprob_token_ids.max_length]
  float* entropies LOGITD_DEFAULT();       // [slots], in nats.
  int32_t* kept_sizes LOGITD_DEFAULT();    // [slots]
  int32_t* kept_ids LOGITD_DEFAULT();      // [slots, kept_width], ascending; needs kept_sizes.
} LogitdDetails;

typedef struct LogitdSampleCall {
  LogitdMatrix logits LOGITD_DEFAULT();
  LogitdShaping shaping LOGITD_DEFAULT();
  LogitdSeeding seeding LOGITD_DEFAULT();
  LogitdInteger n LOGITD_DEFAULT(1);
  int64_t draws LOGITD_DEFAULT(1);          // Width of `tokens`; a row with a larger n is INVALID.
  int64_t failed_token LOGITD_DEFAULT(-1);  // Fills a failed row of `tokens`.
  LogitdDetails details LOGITD_DEFAULT();

  LogitdIntsOut tokens LOGITD_DEFAULT();  // [rows, draws], padded with -1.
  int32_t* statuses LOGITD_DEFAULT();     // [rows] of LogitdRowStatus.
} LogitdSampleCall;

typedef struct LogitdFilterCall {
  LogitdMatrix logits LOGITD_DEFAULT();
  LogitdShaping shaping LOGITD_DEFAULT();
  int32_t values LOGITD_DEFAULT();  // A LogitdFilterValues.

  // [rows, columns] in the dtype of the logits, or f32 when PROCESSED. Either apart from the
  // logits, or the very same memory with the same dtype and stride.
  void* output LOGITD_DEFAULT();
  int64_t output_stride LOGITD_DEFAULT();
  int32_t* statuses LOGITD_DEFAULT();
} LogitdFilterCall;

typedef struct LogitdTopKCall {
  LogitdMatrix scores LOGITD_DEFAULT();
  LogitdInteger k LOGITD_DEFAULT();
  int64_t width LOGITD_DEFAULT();  // Of the outputs; a row with a larger k is INVALID.
  // Without `lengths` rows are whole. With `repeats`, both hold `sequences` values and lengths[s]
  // serves repeats[s] consecutive rows; otherwise there is a length for each row.
  LogitdInts lengths LOGITD_DEFAULT();
  LogitdInts repeats LOGITD_DEFAULT();
  int64_t sequences LOGITD_DEFAULT();
  bool has_threshold LOGITD_DEFAULT();  // Whether threshold.value counts; a row's own always does.
  LogitdReal threshold LOGITD_DEFAULT();
  int32_t fill LOGITD_DEFAULT(-1);
  bool lowest_first LOGITD_DEFAULT();
  bool sorted LOGITD_DEFAULT(true);  // Sorted or not, `fill` comes last.

  int32_t* indices LOGITD_DEFAULT();  // [rows, width]
  float* values LOGITD_DEFAULT();     // Optional. Beside `fill`: -inf, or +inf if lowest_first.
  int32_t* statuses LOGITD_DEFAULT();
} LogitdTopKCall;

// A chain of d drafts owns d + 1 consecutive rows of `logits` and d of `draft_probs`. Position j
// of chain c is slot c * (draft_ids.max_length + 1) + j of `tokens` and `details`.
typedef struct LogitdVerifyCall {
  LogitdMatrix logits LOGITD_DEFAULT();
  int64_t chains LOGITD_DEFAULT();
  LogitdLists draft_ids LOGITD_DEFAULT();
  LogitdMatrix draft_probs LOGITD_DEFAULT();  // Optional; at least as wide as the vocabulary.
  LogitdShaping shaping LOGITD_DEFAULT();
  LogitdSeeding seeding LOGITD_DEFAULT();
  LogitdDetails details LOGITD_DEFAULT();

  LogitdIntsOut tokens LOGITD_DEFAULT();  // [slots]: accepted + 1 tokens a chain, then -1.
  int32_t* accepted LOGITD_DEFAULT();     // [chains]. A failed chain has 0, and no tokens.
  int32_t* statuses LOGITD_DEFAULT();     // [chains]
} LogitdVerifyCall;
// NOLINTEND(modernize-*)

#endif  // LOGITD_KERNELS_API_CALL_H_
