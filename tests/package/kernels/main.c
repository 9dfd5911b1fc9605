#include <logitd/logitd.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                                         \
  if (!(condition)) {                                                                            \
    fprintf(stderr, "line %d: %s; last error: %s\n", __LINE__, #condition, logitd_last_error()); \
    exit(EXIT_FAILURE);                                                                          \
  }

static const float kLogits[2][4] = {{0, 3, 1, 2}, {5, 0, 0, 4}};
static const LogitdMatrix kMatrix = {kLogits, 2, 4, 4, LOGITD_F32};

static void Sample(LogitdCpu* cpu) {
  const float top_p[2] = {0.1F, 2};
  int32_t tokens[2];
  int32_t statuses[2];
  LogitdSampleCall call;
  logitd_sample_init(&call);
  call.logits = kMatrix;
  call.shaping.top_p.rows = top_p;
  call.tokens.data = tokens;
  call.statuses = statuses;
  CHECK(logitd_sample(cpu, &call) == LOGITD_OK);
  CHECK(tokens[0] == 1 && statuses[0] == LOGITD_ROW_OK);
  CHECK(tokens[1] == -1 && statuses[1] == LOGITD_ROW_INVALID);
  CHECK(strstr(logitd_sample_explain(&call, 1), "top_p") != NULL);
  CHECK(strstr(logitd_sample_explain(&call, 2), "no such row") != NULL);

  size_t bytes = 0;
  const LogitdCode code = logitd_sample_scratch(&call, &bytes);
  CHECK(code == LOGITD_OK || code == LOGITD_FAILED_PRECONDITION);

  call.shaping.temperature.value = -1;
  CHECK(logitd_sample(cpu, &call) == LOGITD_INVALID_ARGUMENT);
  CHECK(strstr(logitd_last_error(), "temperature") != NULL);
  CHECK(logitd_sample(NULL, &call) == LOGITD_INVALID_ARGUMENT);
}

static void Filter(LogitdCpu* cpu) {
  float output[2][4];
  int32_t statuses[2];
  LogitdFilterCall call;
  logitd_filter_init(&call);
  call.logits = kMatrix;
  call.shaping.top_k.value = 2;
  call.output = output;
  call.output_stride = 4;
  call.statuses = statuses;
  CHECK(logitd_filter(cpu, &call) == LOGITD_OK);
  CHECK(output[0][1] == 3 && output[0][2] == -INFINITY && output[0][3] == 2);
}

static void TopK(LogitdCpu* cpu) {
  int32_t indices[2][2];
  int32_t statuses[2];
  LogitdTopKCall call;
  logitd_top_k_init(&call);
  call.scores = kMatrix;
  call.k.value = call.width = 2;
  call.indices = indices[0];
  call.statuses = statuses;
  CHECK(logitd_top_k(cpu, &call) == LOGITD_OK);
  CHECK(indices[0][0] == 1 && indices[0][1] == 3 && indices[1][0] == 0 && indices[1][1] == 3);
}

static void Verify(LogitdCpu* cpu) {
  const int32_t draft = 1;
  int32_t tokens[2];
  int32_t accepted = 0;
  int32_t status = 0;
  LogitdVerifyCall call;
  logitd_verify_init(&call);
  call.logits = kMatrix;
  call.chains = 1;
  call.draft_ids =
      (LogitdLists){.given = true, .ids = {.data = &draft}, .size = 1, .max_length = 1};
  call.shaping.temperature.value = 0;
  call.tokens.data = tokens;
  call.accepted = &accepted;
  call.statuses = &status;
  CHECK(logitd_verify(cpu, &call) == LOGITD_OK);
  CHECK(accepted == 1 && tokens[0] == 1 && tokens[1] == 0);
}

int main(void) {
  LogitdCpu* cpu = NULL;
  CHECK(logitd_cpu_create(0, &cpu) == LOGITD_OK);
  Sample(cpu);
  Filter(cpu);
  TopK(cpu);
  Verify(cpu);
  logitd_cpu_destroy(cpu);
  printf("logitd %s\n", logitd_version());
  return EXIT_SUCCESS;
}
