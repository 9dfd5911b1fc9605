// Samples from the server named by the argument.
#include <logitd/client.h>

#include <iostream>

int main(int argc, char** argv) {
  if (argc != 2) return 1;
  const float logits[] = {1, 5, 2};
  logitd::v1::SampleRequest request;
  request.mutable_shaping()->mutable_top_k()->set_value(1);
  const auto reply = logitd::Client(argv[1]).Sample({.data = logits, .columns = 3}, request);
  std::cout << reply.status() << '\n';
  return reply.ok() && reply->token_ids(0) == 1 ? 0 : 1;
}
